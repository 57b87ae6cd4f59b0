import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from runner import Job
from stages.common.rows import load_record, load_rows, write_rows
from stages.r12 import modules
from stages.r12.settings import Fit, Trunk
from stages.r12.trunk import load_trunk
from stages.terminal_state import board, fits, system
from stages.terminal_state.records import (
    CEILING,
    FITTED,
    INITIALS,
    PARTS,
    TERMINALS,
    Fitted,
    Ordering,
    Packet,
    Shape,
    violations,
)
from stages.terminal_state.settings import Compiler, Geometry, Settings
from stages.terminal_state.system import SlotNetwork, brier, harden, one_hot
from stages.terminal_state.template import write
from tests.stages import tiny
from tests.stages.r12.parts import FULL_TRUNK, on_gpu, stages_in, written
from tests.stages.terminal_state.parts import SHAPE, sets

CPU = torch.device("cpu")
PACKETS = [packet for one in sets() for packet in one.terminals]
TINY = Geometry(width=16, layers=2, heads=2, rank=4)


def sure(packets, shape=SHAPE):
    return {name: 60 * hot - 30 for name, hot in one_hot(packets, shape, CPU).items()}


def test_sure_logits_give_their_packets_back_at_no_loss():
    assert harden(sure(PACKETS), SHAPE) == PACKETS
    assert sum(brier(sure(PACKETS), one_hot(PACKETS, SHAPE, CPU)).values()) < 1e-9


@given(
    st.builds(Shape, *(st.integers(low, 4) for low in (2, 1, 1, 1)), st.integers(1, 70)), st.data()
)
def test_any_logits_give_valid_packets(shape, data):
    scores = st.floats(width=32) | st.sampled_from([math.nan, -math.inf, math.inf, 0.0, 1.0])
    logits = {
        name: torch.from_numpy(data.draw(arrays("float32", tuple(z.shape), elements=scores)))
        for name, z in sure([Packet((None,) * shape.slots)] * 3, shape).items()
    }
    assert [[*violations(packet, shape)] for packet in harden(logits, shape)] == [[]] * 3


def test_hard_inference_takes_the_best_of_what_is_allowed():
    logits = sure([Packet(((0, 0), (1, 1), (2, 2), None, None))])
    logits["root"][0] = torch.tensor([1, 2, 0, 9, 9, 1.5])
    wishes = {(0, 0, 0): 9, (0, 0, 3): 9, (0, 0, 1): 1, (0, 1, 0): 2, (1, 2, 0): 3, (1, 0, 2): 4}
    for edge, score in wishes.items():
        logits["edge"][0, *edge] = score
    [packet] = harden(logits, SHAPE)
    assert (packet.root, packet.edges) == (1, ((0, 1, 0), (1, 0, 2), (1, 2, 0)))


def test_the_losses_are_balanced_and_masked():
    packet = Packet(((0, 0), (1, 1), None, None, None), 0, ((0, 0, 1),))
    target = one_hot([packet], SHAPE, CPU)

    def loss(field, place, score):
        logits = sure([packet])
        logits[field][0, *place] = score
        return brier(logits, target)[field].item()

    # One edge and three other places for one; two active slots and three inactive.
    assert loss("edge", (0, 0, 1), -30) == pytest.approx(1 / 2)
    assert loss("edge", (1, 0, 1), 30) == pytest.approx(1 / 6)
    assert max(loss("edge", (0, 0, 2), 30), loss("edge", (0, 1, 1), 30)) < 1e-9
    assert loss("active", (0,), 0) == pytest.approx(0.25 / 4)
    assert loss("active", (4,), 0) == pytest.approx(0.25 / 6)
    assert loss("root", (1,), 90) == pytest.approx(1 / 2 + 1 / 8)
    assert loss("halted", (), 0) == pytest.approx(0.25)
    assert loss("value", (1,), 0) == pytest.approx((1 - 1 / 6) / 2)
    assert loss("type", (0, 2), 90) == pytest.approx(2 / 2)
    assert max(loss("value", (2, 3), 90), loss("type", (2, 1), 90)) < 1e-9


def test_a_row_depends_on_its_own_packet_and_text_alone():
    compiler = modules.seeded(lambda: SlotNetwork(SHAPE, TINY, 8, edits=True), 1).cpu()
    short, long = torch.randn(12, 8, generator=torch.Generator().manual_seed(0)).split([3, 9])

    def first(texts, packets):
        logits = compiler(*system.padded(texts), one_hot(packets, SHAPE, CPU))
        return torch.cat([z[0].flatten() for z in logits.values()])

    alone = first([short], PACKETS[:1])
    torch.testing.assert_close(first([short, long], [PACKETS[0], PACKETS[9]]), alone)
    assert not torch.allclose(first([short.flip(0)], PACKETS[:1]), alone, atol=1e-3)
    assert not torch.allclose(first([short], [PACKETS[9]]), alone, atol=1e-3)


def test_residuals_come_back_in_the_order_of_their_texts(tmp_path):
    trunk = load_trunk(tiny.write("llama", tmp_path), Trunk("LlamaForCausalLM", "float32", 2))
    texts = ["copy A to B. halt.", "halt.", "copy A to B. halt.", "root C."]
    system.save_residuals(system.residuals_of(Job(tmp_path), trunk, texts), tmp_path / "saved")
    for text, found in zip(texts, system.load_residuals(tmp_path / "saved"), strict=True):
        alone, _ = trunk.residuals([trunk.encode([text])[0].ids])
        torch.testing.assert_close(found, alone[0], atol=1e-4, rtol=1e-4)


def test_a_fit_follows_its_seeds_and_its_initial_packets_and_nothing_else(tmp_path):
    texts = torch.randn(48, 3, 8, generator=torch.Generator().manual_seed(0))
    system.save_residuals([*texts], tmp_path / fits.RESIDUALS)
    write_rows(tmp_path / "targets", PACKETS[:48])
    write_rows(tmp_path / "orderings", [Ordering(11, 48, 72), Ordering(12, 72, 96)])
    true = [packet for one in sets() for packet in one.initials]
    usual = Compiler(4, TINY, Fit(updates=3, learning_rate=0.01), (31, 32), (11, 12), 0)

    def fit(initials=true, shard=0, how=usual):
        write_rows(tmp_path / "initials", initials)
        inputs = tmp_path / "initials", tmp_path, tmp_path / "targets", tmp_path / "orderings"
        job = Job(tmp_path / "out", shard=shard)
        fits.fit_compiler.function(job, *inputs, shape=SHAPE, how=how, dtype="float32", batch=16)
        assert len(load_rows(job.out / TERMINALS, Packet)) == 24
        return load_record(job.out / FITTED, Fitted)

    first = fit()
    assert first == fit() == fit(true[:24] + true[:24])  # held-out rows teach it nothing
    for other in fit(true[::-1]), fit(shard=1), fit(how=replace(usual, stream_position=4)):
        assert other.start == first.start and other.losses[0] != first.losses[0]
    assert fit(shard=2).start != first.start


def first_updates(folder):
    """Three updates of each fit at the full setting, on a random trunk of SmolLM2's shape."""
    s, run = written(write, Settings, folder), stages_in(folder)
    model = tiny.write("llama", folder / "model", **FULL_TRUNK)

    def brief(learner):
        return replace(learner, fit=replace(learner.fit, updates=3))

    how = {"generated": replace(s.board.generated, sets=6), "reader_sets": 2, "each": 4}
    data = run("board", board.make_board, None, shape=s.packet, data_seeds=(11,), **how)
    inputs = model, data / board.LESSONS, data / board.WORLDS
    how = {"trunk": s.trunk, "shape": s.packet, "how": brief(s.reader)}
    reader = run("reader", fits.read_worlds, *inputs, **how)
    commands = run("commands", fits.encode_commands, model, data / board.COMMANDS, trunk=s.trunk)
    arms = {
        "autonomous": (reader / INITIALS, s.trunk.dtype),
        "oracle": (data / board.ORACLE, s.trunk.dtype),
        "replica": (reader / INITIALS, s.replication.dtype),
    }
    for arm, (initials, dtype) in arms.items():
        inputs = initials, commands, data / board.TARGETS, data / board.ORDERINGS
        how = {"how": brief(s.compiler), "dtype": dtype, "batch": s.evaluation.batch}
        out = run(arm, fits.fit_compiler, *inputs, shape=s.packet, **how)
        fit, parts = load_record(out / FITTED, Fitted), load_record(reader / PARTS, dict[str, int])
        assert len(fit.losses) == 3 and all(0 < loss < 1 for loss in fit.losses)
        assert fit.parameters + sum(parts.values()) < CEILING
        packets = load_rows(out / TERMINALS, Packet)
        assert [[*violations(packet, s.packet)] for packet in packets] == [[]] * 16
    return parts, fit


@on_gpu
def test_the_full_setting_takes_its_first_updates_on_a_gpu(tmp_path):
    torch.cuda.reset_peak_memory_stats()
    parts, _ = first_updates(tmp_path)
    assert torch.cuda.max_memory_allocated() > 2 * parts["trunk"]
