from types import SimpleNamespace

import pytest

from stages.digit_motor import board, fits
from stages.digit_motor.evaluator import evaluate
from stages.digit_motor.records import FITTED
from stages.digit_motor.settings import Evaluation, MotorFit, Regime, Teaching
from stages.r12.settings import Trunk
from tests.stages import tiny
from tests.stages.r12.parts import stages_in

TRUNK = Trunk("LlamaForCausalLM", "float32", 2)
MOTOR = MotorFit(updates=60, learning_rate=1e-2, hidden=64, batch=32, seed=3)
EVALUATION = Evaluation(8, 2, ("The answer is", "472+385=", "Copy =7|4378+0>="), 4)


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """The outputs of the real stages on a tiny model, up to the evaluation. Not to be changed."""
    folder = tmp_path_factory.mktemp("digit-motor")
    model = tiny.write("llama", folder / "model", num_hidden_layers=2)
    run = stages_in(folder)
    regimes = (Regime("fit", 3, 0, 699, 100, 60, 6), Regime("wide", 4, 0, 9999, 0, 0, 3))
    data = run("board", board.make_board, seed=1, regimes=regimes)
    how = Teaching(updates=40, learning_rate=1e-2, batch=8, seed=2, rivals=64)
    taught = run("teach", fits.teach, model, data / board.TEACH, trunk=TRUNK, how=how)
    features = run("features", fits.extract_features, model, taught, data / board.FIT, trunk=TRUNK)
    motors = {
        arm: run(arm, fits.fit_motor, features, shuffle=arm == "shuffled", how=MOTOR)
        for arm in FITTED
    }
    inputs = model, taught, motors, data / board.SEALED
    evaluated = run("evaluate", evaluate, *inputs, trunk=TRUNK, how=EVALUATION)
    return SimpleNamespace(
        model=model,
        board=data,
        taught=taught,
        features=features,
        motors=motors,
        evaluated=evaluated,
    )
