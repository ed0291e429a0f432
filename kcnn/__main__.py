from kcnn.cli import run

run()
