"""What the tests of forged records share."""

GATE, COUNT, SPLIT, IDLE = (f"jobs/{name}.0.1" for name in ("gate", "count", "split", "idle"))
LONG_AGO, FAR_AHEAD = "2001-01-01T00:00:00+00:00", "2999-01-01T00:00:00+00:00"


def exposed_by(fault, experiment="first"):
    """Turn a forgery into a test: closed again, it must fail the audit with this fault."""

    def test_of(forge):
        def test(forger):
            forger.experiment = experiment
            forge(forger)
            forger.close()
            found = forger.audit()
            assert not found.sound
            assert any(fault in each for each in found.faults), found.faults

        return test

    return test_of


def edit_evidence(f, change):
    f.rewrite_object(f.get(f"{GATE}.claim")["detail"]["inputs"][-1]["digest"], change)
