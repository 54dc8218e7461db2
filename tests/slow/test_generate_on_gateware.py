import trinet


def test_the_bundled_model_gives_the_same_logits_on_the_gateware(bundled):
    on_cpu, on_node = (trinet.Generation(bundled, "def", 2) for _ in range(2))
    list(on_cpu.stream(trinet.CpuEngine()))
    with trinet.connect(trinet.Connection("verilator")) as engine:
        list(on_node.stream(engine))
    assert (on_node.tokens, on_node.logits_sha256) == (on_cpu.tokens, on_cpu.logits_sha256)
    assert on_node.task.tally.receipts
