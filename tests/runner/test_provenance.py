# ruff: noqa: F811
import json
from datetime import UTC, datetime

from google.protobuf.json_format import ParseDict
from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.resource_descriptor import ResourceDescriptor
from in_toto_attestation.v1.statement import Statement

from schemas.canonical import sha256
from tests.runner.finished import finished  # noqa: F401


def named(resources):
    return {each.name: each.digest["sha256"] for each in resources}


def test_statements_satisfy_in_toto_and_chain_from_job_to_job(finished):
    lines = finished.project.run("provenance", "first").stdout.splitlines()
    made, predicates = {}, {}
    for value in map(json.loads, lines):
        statement = ParseDict(value, statement_pb2.Statement())
        Statement.copy_from_pb(statement).validate()
        assert statement.predicate_type == "https://slsa.dev/provenance/v1"
        predicate = ParseDict(value["predicate"], Provenance())  # refuses unknown fields
        definition, details = predicate.build_definition, predicate.run_details
        for resource in (*definition.resolved_dependencies, *details.byproducts):
            ResourceDescriptor.copy_from_pb(resource).validate()
        made |= named(statement.subject)
        predicates[statement.subject[0].name] = predicate
    assert list(predicates) == ["split", "count[0]", "count[1]", "idle", "gate"]
    assert made["count[1]/n.txt"] == sha256(b"4")
    assert not {finished.answer, finished.holdout} & {*made.values()}

    count = predicates["count[1]"]
    used = named(count.build_definition.resolved_dependencies)
    assert (used["input/rows"], used["input/model"]) == (made["split"], finished.model)
    assert count.run_details.metadata.invocation_id == "experiments/first/jobs/count.1.2"
    receipt = finished.project.store.objects.read(named(count.run_details.byproducts)["receipt"])
    finished_on = count.run_details.metadata.finished_on.ToDatetime(UTC)
    assert finished_on == datetime.fromisoformat(json.loads(receipt)["finished"])
    assert predicates["gate"].build_definition.external_parameters["parameters"]["least"] == 6


def test_one_job_can_be_chosen_and_a_failed_one_has_no_statement(finished):
    run = finished.project.run
    said = run("provenance", "first", "--stage", "count", "--shard", 1, "--json").stdout
    assert [each["subject"][0]["name"] for each in json.loads(said)] == ["count[1]"]
    assert "no job of third is done" in run("provenance", "third", code=1).text
    assert "--stage" in run("provenance", "first", "--shard", 1, code=2).text
