import cocotb


@cocotb.test()
async def key_store_fails_on_purpose(dut):
    assert dut.locked is None
