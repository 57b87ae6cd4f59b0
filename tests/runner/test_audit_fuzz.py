"""Whatever a record holds, the audit ends in a finding or a message."""

# ruff: noqa: F811
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from schemas.canonical import encode
from schemas.errors import Error
from tests.runner.finished import finished, forger  # noqa: F401


def leaves(value):
    for key, inner in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(inner, list | dict):
            yield from leaves(inner)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_value_in_any_field_ends_in_a_finding_or_a_message(finished, forger, data):
    originals = {
        path: path.read_bytes() for path in forger.root.glob("ledger/**/*") if path.is_file()
    }
    name = data.draw(st.sampled_from([*forger.load("closing")["records"], "closing"]))
    odd = [None, "", "../x", "split", "0" * 64, finished.model, -1, 0, 10**18, [], False]

    def change(value):
        holder, key = data.draw(st.sampled_from(list(leaves(value))))
        holder[key] = data.draw(st.sampled_from(odd))

    if name == "closing":
        closing = forger.load(name)
        change(closing)
        forger.put(name, forger.get(name) | {"digest": forger.store.put_bytes(encode(closing))})
    elif name.endswith((".outcome", "plan.0", "plan.1")):
        forger.rewrite(name, change)
        forger.close()
    else:
        record = forger.get(name)
        change(record["detail"])
        forger.put(name, record)
        forger.close()
    try:
        found = forger.audit(finished.passed), forger.audit()
        assert found[0].sound == (found[1].closing == finished.passed)
    except Error as error:
        assert "closing" in str(error)
    finally:
        for path, original in originals.items():
            path.unlink()
            path.write_bytes(original)
