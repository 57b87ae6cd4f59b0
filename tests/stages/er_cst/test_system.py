import math
import random

import pytest
import torch
import transformers
from msgspec.structs import replace

from runner import Job
from schemas.errors import Error
from stages.er_cst.fits import minibatches
from stages.er_cst.generator import generate
from stages.er_cst.records import MOTOR_TABLE, PACKET, POINTERS, supervision
from stages.er_cst.settings import Shape
from stages.er_cst.system import Machine, System, disagreement, loss, read_words
from stages.r12 import modules
from stages.r12.settings import Trunk
from stages.r12.trunk import LoadedTrunk, load_trunk
from tests.stages import tiny
from tests.stages.er_cst.conftest import FULL
from tests.stages.r12.parts import FULL_TRUNK, on_gpu

ROWS = list(generate(3, "development", 64))


def quiet(done, total):
    pass


@pytest.fixture(scope="module")
def trunk(model):
    return load_trunk(model, Trunk("LlamaForCausalLM", "float32", 1))


@pytest.fixture(scope="module")
def texts(trunk):
    return read_words(trunk, ROWS, quiet)


@pytest.fixture(scope="module")
def system(trunk):
    found = modules.seeded(lambda: System(trunk.width, Shape(16, 2, 3)), 0)
    found.machine.learn(FULL.fit.motor, FULL.fit.reader)
    return found


def packets(told):
    found = {name: [fields[name] for fields in told] for name in PACKET}
    return {k: torch.tensor(v, device=modules.device()).clamp(min=0) for k, v in found.items()}


def results(machine, told):
    found = machine(packets(told))
    return list(zip(found["state"][:, 0].tolist(), found["answer"][:, 0].tolist(), strict=True))


def test_the_parts_have_the_protocols_sizes():
    with torch.device("meta"):
        parts = {k: modules.count(x) for k, x in System(576, FULL.compiler).parts().items()}
    assert (parts["motor"], parts["reader"]) == (2438, 835)
    assert 0.9 < (parts["compiler"] + parts["motor"]) / 11_716_385 <= 1


def test_true_packets_give_true_answers_whatever_follows_the_halt(system):
    told, rng = list(map(supervision, ROWS)), random.Random(0)
    wanted = [(row.state, row.answer) for row in ROWS]
    assert results(system.machine, told) == wanted
    for fields in told:
        halt = fields["halts"].index(1)
        fields["events"][halt:] = rng.choices(range(3), k=9 - halt)
        fields["halts"][halt + 1 :] = rng.choices(range(2), k=8 - halt)
    assert results(system.machine, told) == wanted
    assert results(system.machine, [fields | {"halts": [0] * 9} for fields in told]) != wanted


def test_the_weights_run_the_recurrence_and_no_table_does(system):
    machine = modules.seeded(Machine, 0)
    machine.load_state_dict(system.machine.state_dict())
    machine.motor.result.bias.data[4] = 1e6
    machine.reader.result.bias.data[1] = 1e6
    assert set(results(machine, list(map(supervision, ROWS)))) == {(4, 1)}
    assert machine.motor.table() != MOTOR_TABLE == system.machine.motor.table()


def test_a_table_that_is_not_exact_stops_the_fit():
    with pytest.raises(Error, match="motor's table is not exact after 2 updates"):
        modules.seeded(Machine, 0).learn(replace(FULL.fit.motor, updates=2), FULL.fit.reader)


def test_motor_and_reader_get_the_packets_integers_and_nothing_else(system, texts):
    given = []
    with system.machine.register_forward_pre_hook(lambda _, inputs: given.extend(inputs)):
        found = system.predict(ROWS, texts, "float32")
    [packet] = given
    assert {name: x.dtype for name, x in packet.items()} == dict.fromkeys(PACKET, torch.int64)
    assert results(system.machine, found) == [(*row["state"], *row["answer"]) for row in found]


def test_a_prediction_reads_no_label(system, texts):
    relabelled = [replace(ROWS[0], program=row.program, query=row.query) for row in ROWS]
    assert system.predict(relabelled, texts, "float32") == system.predict(ROWS, texts, "float32")


def test_the_late_query_and_the_program_cannot_bear_on_each_other(system, texts):
    row = ROWS[0]
    query = next(each.query for each in ROWS if each.query != row.query)
    same, asked, other = (
        system.logits([each], texts, "float32")
        for each in (row, replace(row, query=query), replace(row, program=ROWS[4].program))
    )
    late = {"position", "query_pointer"}
    assert {name for name in same if not same[name].equal(asked[name])} == late
    assert {name for name in same if same[name].equal(other[name])} == late


def test_neighbours_and_padding_change_nothing(system, trunk, texts):
    row = min(ROWS, key=lambda row: len(row.program.split()))
    alone = system.logits([row], read_words(trunk, [row], quiet), "float32")
    for name, scores in system.logits([row, *ROWS], texts, "float32").items():
        size = alone[name].shape[-1]
        torch.testing.assert_close(scores[:1, :, :size], alone[name], atol=1e-4, rtol=1e-4)
        assert not scores[0].softmax(-1)[:, size:].any()


def test_a_word_has_its_own_tokens_its_line_and_its_place(trunk):
    row = replace(ROWS[0], program="é\tzq  ab\r\n\n 日本 ab ba", query="?")
    words = read_words(trunk, [row], quiet)[row.program]
    assert (words.line.tolist(), words.place.tolist()) == ([0, 0, 0, 2, 2, 2], [0, 1, 2] * 2)
    equal = torch.cdist(words.embeddings, words.embeddings) < 1e-3
    assert equal.triu(1).nonzero().tolist() == [[2, 4]]
    assert not words.residuals[2].allclose(words.residuals[4])


def perfect(rows):
    told, device = list(map(supervision, rows)), modules.device()
    wanted = {name: torch.tensor([fields[name] for fields in told]) for name in PACKET + POINTERS}
    return {k: 30.0 * (x[..., None] == torch.arange(80)).to(device) for k, x in wanted.items()}


def test_the_loss_covers_every_slot_but_the_reference_of_the_halt(system, texts):
    rows = ROWS[:4]
    assert system.logits(rows, texts, "float32").keys() == perfect(rows).keys()
    assert loss(perfect(rows), rows, 1.0) < 1e-6
    free = set()
    for name, scores in perfect(rows).items():
        for slot in range(scores.shape[1]):
            logits = perfect(rows)
            logits[name][0, slot, 79] = 60
            free |= {(name, slot)} if loss(logits, rows, 1.0) < 0.1 else set()
    assert free == {("events", rows[0].events.index(None))}


def test_consistency_weighs_disagreement_among_views_in_the_packet_alone():
    rows = ROWS[:4]
    for name in PACKET + POINTERS:
        logits = perfect(rows)
        logits[name][:2, :, 79] = 60
        extra = float(loss(logits, rows, 2.0) - loss(logits, rows, 0.0))
        assert extra == pytest.approx(2 * math.log(2) * (name in PACKET), abs=1e-4)
    families = torch.eye(2).repeat_interleave(4, 0)[:, None].log_softmax(-1)
    assert disagreement(families).abs().max() < 1e-6


@on_gpu
def test_the_first_updates_at_the_full_size(tmp_path):
    config = tiny.config("llama", **FULL_TRUNK)
    network = modules.seeded(lambda: transformers.LlamaForCausalLM(config), 0).bfloat16().eval()
    trunk = LoadedTrunk(network, tiny.tokenizer())
    system = modules.seeded(lambda: System(trunk.width, FULL.compiler), 0)
    system.machine.learn(FULL.fit.motor, FULL.fit.reader)

    rows, how, dtype = list(generate(0, "train", 32)), FULL.fit.compiler, FULL.trunk.dtype
    texts = read_words(trunk, rows, quiet)
    losses = modules.fit(
        Job(tmp_path),
        "Loss",
        system.compiler,
        minibatches(rows, 0, replace(how, epochs=4)),
        lambda batch: [loss(system.logits(batch, texts, dtype), batch, how.consistency)],
        how,
    )
    assert len(losses) == 4 and losses[-1] < losses[0]
    found = system.predict(rows, texts, dtype)
    assert results(system.machine, found) == [(*row["state"], *row["answer"]) for row in found]
