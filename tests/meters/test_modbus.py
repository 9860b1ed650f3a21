import asyncio
import socket
import threading

import pytest
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from harness.core.errors import ConfigError, TransientError
from harness.meters import contract
from tests.meters.devices import free_port, meter

WATTS = {"name": "wall_w", "address": 12, "type": "float32", "table": "input"}


@pytest.fixture(scope="module")
def address():
    """Where pymodbus's own server listens."""
    bits = [[SimData(0, values=False, datatype=DataType.BITS)] for _ in range(2)]
    inputs = [SimData(12, values=231.5, datatype=DataType.FLOAT32)]
    holding = [
        SimData(0, values=[0x86A0, 0x0001, 0xFFFF], datatype=DataType.REGISTERS),
        SimData(3, values=-25, datatype=DataType.INT16),
    ]
    loop, port = asyncio.new_event_loop(), free_port()

    async def start():
        device = SimDevice(7, (*bits, holding, inputs))
        server = ModbusTcpServer(device, address=("127.0.0.1", port))
        await server.serve_forever(background=True)
        return server

    server = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield {"host": "127.0.0.1", "port": port, "unit_id": 7, "period_s": 0.01, "timeout_s": 20}
    asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result(20)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_types_word_order_scale_and_no_reading(address):
    registers = [
        WATTS,
        {"name": "wall_j", "address": 0, "type": "uint32", "word_order": "little", "scale": 3600},
        {"name": "wall_v", "address": 2, "type": "uint16"},
        {"name": "inlet_temp_c", "address": 3, "type": "int16", "scale": 0.1},
    ]
    assert contract.check(meter("modbus", registers=registers, **address)) == {
        "n1/wall_w": 231.5,
        "n1/wall_j": 100_000 * 3600,
        "n1/wall_v": None,
        "n1/inlet_temp_c": -2.5,
    }


def test_a_wrong_address_is_a_mistake_and_not_an_outage(address):
    error = contract.check_failure(meter("modbus", registers=[WATTS | {"address": 99}], **address))
    assert isinstance(error, ConfigError) and "no input register 99" in str(error)


def test_a_silent_or_absent_meter_fails_in_time():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (silent.getsockname()[1], free_port()):
            driver = meter("modbus", registers=[WATTS], host="127.0.0.1", port=port, timeout_s=0.1)
            assert isinstance(contract.check_failure(driver), TransientError)
