import signal
import subprocess
from functools import partial

import numpy as np
import pytest

import kcnn
from kcnn import Recipe, Training, data, models
from kcnn.errors import DivergedError, RecipeError, StoreError
from kcnn.runs import ROLE_TAG
from tests.runs.stores import KCNN, wait_for

QUICK = Recipe(model=models.ConvNet(filters=(8,)), training=Training(epochs=2, learning_rate=0.01))


def test_a_run_holds_what_it_takes_to_trust_and_repeat_it(store):
    result = kcnn.train(QUICK, {"model.pooling": "mixed"})
    run, dataset = store.find(result.run_id), data.Builtin("digits").load()
    assert (run.status, run.params["model.pooling"]) == ("FINISHED", "mixed")
    assert dataset.fingerprint in run.tags.values()
    assert any("keras" in key for key in run.tags)
    assert Recipe.model_validate(run.json("recipe.json")).model.pooling == "mixed"
    assert {"loss", "val_accuracy", "gradient_norm/block1_conv1"} <= run.history()[2].keys()
    guesses = kcnn.load_model(run.id[:6])(dataset.test.x).numpy().argmax(axis=1)
    assert result.metrics["test_accuracy"] == np.mean(guesses == dataset.test.y) > 0.8
    assert result.train_samples == 2 * 64 * -(-len(dataset.train) // 64)


def test_several_seeds_are_several_runs_and_their_mean(store):
    result = kcnn.train(QUICK, seeds=2)
    assert sorted(run.params["seed"] for run in store.runs()) == [0, 1]
    losses = [run.metrics["test_loss"] for run in result.runs]
    assert losses[0] != losses[1] and result.metrics["test_loss"] == pytest.approx(np.mean(losses))


def test_a_diverged_run_is_not_finished(store):
    with pytest.raises(DivergedError):
        kcnn.train(QUICK, {"training.optimizer": "sgd", "training.learning_rate": 1e38})
    assert [(run.status, run.outcome) for run in store.runs()] == [("FAILED", "diverged")]


def test_an_impossible_network_is_refused_before_there_is_a_run(store):
    with pytest.raises(RecipeError, match="nothing at block4_pool: it receives 1×1"):
        kcnn.train(QUICK, {"model.filters": "8,8,8,8"})
    assert store.runs() == []


def test_after_ctrl_c_and_a_kill_a_resumed_run_ends_as_an_unbroken_one(store, tmp_path):
    # The callback slows the epochs down until the last leg, so that each signal comes mid-way.
    (tmp_path / "slow.py").write_text(
        "import os, time, keras\n"
        "from kcnn import Recipe, Training, models\n"
        "def wait(epoch, logs): time.sleep(float(os.environ.get('PAUSE', 0)))\n"
        "callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=wait)]\n"
        "recipe = Recipe(model=models.ConvNet(filters=(4,), dropout=0.1),\n"
        "    training=Training(epochs=12, precision='float32', callbacks=callbacks))\n"
    )
    recipe = str(tmp_path / "slow.py")

    def interrupt(how, epochs, *options):
        command = ["env", "PAUSE=1.1", *KCNN, "train", recipe, *options]
        # A background job's children would otherwise ignore Ctrl-C.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, preexec_fn=heed
        ) as process:
            wait_for(lambda: any(len(run.history()) >= epochs for run in store.runs()))
            process.send_signal(how)
            return process.communicate()[1], process.returncode

    message, code = interrupt(signal.SIGINT, 2)
    (run,) = store.runs()
    assert (code, run.status) == (130, "KILLED") and f"--resume {run.id[:8]}" in message
    interrupt(signal.SIGKILL, len(run.history()) + 2, "--resume", run.id)
    with pytest.raises(RecipeError, match=r"training\.epochs was 12"):
        kcnn.train(recipe, {"training.epochs": 13}, resume=run.id)

    resumed, unbroken = kcnn.train(recipe, resume=run.id), kcnn.train(recipe)
    assert (resumed.run_id, resumed.train_samples) == (run.id, unbroken.train_samples)
    assert resumed.metrics == pytest.approx(unbroken.metrics, rel=1e-3)
    assert list(store.find(run.id).history()) == list(range(1, 14))
    with pytest.raises(StoreError, match="nothing to resume"):
        kcnn.train(resume=run.id)


def test_a_trial_is_not_resumed_behind_its_searchs_back(store):
    with pytest.raises(KeyboardInterrupt), store.start("x", tags={ROLE_TAG: "trial"}) as trial:
        raise KeyboardInterrupt
    with pytest.raises(StoreError, match="repeat that command"):
        kcnn.train(resume=trial.id)
