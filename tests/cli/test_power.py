"""`--power`, on PyVISA's simulator."""

import json

import pytest
from pyvisa.resources import MessageBasedResource

from trinet import InputError
from trinet.cli.main import main
from trinet.runner import power

RESOURCE = "TCPIP0::localhost::inst0::INSTR"
SUPPLY = f"""
spec: "1.1"
devices:
  supply:
    eom:
      TCPIP INSTR: {{q: "\\n", r: "\\n"}}
    dialogues:
      - {{q: "*IDN?", r: "ACME,PS1,0,1.0"}}
      - {{q: "MEAS:VOLT?", r: "+1.20000E+01"}}
    properties:
      current:
        default: "0.25"
        getter: {{q: "MEAS:CURR?", r: "{{:s}}"}}
        setter: {{q: "DRAW {{:s}}"}}
resources:
  {RESOURCE}: {{device: supply}}
"""


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """Every message to the supply. Its current doubles once the idle readings are over."""
    (tmp_path / "supply.yaml").write_text(SUPPLY)
    monkeypatch.setenv("PYVISA_LIBRARY", f"{tmp_path / 'supply.yaml'}@sim")
    monkeypatch.setattr(power, "INTERVAL", 0.01)
    messages, write = type("Messages", (list,), {"load": "0.5"})(), MessageBasedResource.write

    def noting(resource, message):
        if len(messages) == 1 + 2 * power.IDLE_SAMPLES:
            write(resource, f"DRAW {messages.load}")
        messages.append(message)
        return write(resource, message)

    monkeypatch.setattr(MessageBasedResource, "write", noting)
    return messages


@pytest.mark.parametrize(
    ("command", "unit", "count"),
    [(["run", "--layers", "0"], "row", 5632), (["generate", "def", "--tokens", "4"], "token", 4)],
)
def test_energy_is_reported_and_the_supply_is_only_read(sent, capsys, command, unit, count):
    assert main([*command, "--power", RESOURCE, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    energy = report["energy"]
    assert (energy["supply"], energy["idle_watts"]) == ("ACME,PS1,0,1.0 (simulated)", 3)
    assert energy["load_watts"] == pytest.approx(6)
    assert energy[f"joules_per_{unit}"] == pytest.approx(energy["joules"] / count)
    assert set(sent) == {"*IDN?", "MEAS:VOLT?", "MEAS:CURR?"}


@pytest.mark.parametrize("reading", ["9.91E37", "ERROR"])
def test_a_supply_that_fails_in_mid_run_gives_no_figure_and_spoils_no_run(sent, capsys, reading):
    sent.load = reading
    assert main(["run", "--layers", "0", "--power", RESOURCE]) == 0
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("energy")]
    assert "3.000 W idle, nothing under load" in line
    assert " J " not in line


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "pyvisa", None)
    with pytest.raises(InputError, match="pip install pyvisa"), power.metered(RESOURCE):
        pass
