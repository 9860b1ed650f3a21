"""The emulators' process: one loop that advances the truth and serves every device."""

import math
import os
import pkgutil
import queue
import selectors
import shutil
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from harness.meters.child import Pipe, parent
from harness.sim.device import Device
from harness.sim.spec import FaultKind, Follow, SetFault, Spec
from harness.sim.world import STEP_S, World

# Imported only when used: pysnmp and pyghmi are slow to load.
DEVICES = {
    "ipmi": "harness.sim.bmc:BmcEmulator",
    "powermon2": "harness.sim.powermon2:PowerMon2Emulator",
    "snmp": "harness.sim.pdu:PduEmulator",
    "wattsup": "harness.sim.wattsup:WattsUpEmulator",
}

Order = Spec | SetFault | Follow


def _schedule(spec: Spec, start_s: float) -> list[tuple[float, str, FaultKind | None]]:
    changes: list[tuple[float, str, FaultKind | None]] = []
    for meter in spec.meters:
        for fault in meter.behaviour.faults:
            changes.append((start_s + fault.at_s, meter.table["name"], fault.kind))
            if fault.for_s is not None:
                changes.append((start_s + fault.at_s + fault.for_s, meter.table["name"], None))
    return sorted(changes, key=lambda change: (change[0], change[2] is not None))


def _serve(spec: Spec, world: World, link: Pipe, orders: queue.SimpleQueue[Order | None]) -> None:
    selector = selectors.DefaultSelector()
    devices: dict[str, Device] = {}
    for meter in spec.meters:
        kind = pkgutil.resolve_name(DEVICES[meter.table["driver"]])
        devices[meter.table["name"]] = kind(meter, world, selector, spec.secret)
    link.send({name: device.plug() for name, device in devices.items()})
    talkers = [device for device in devices.values() if type(device).tick is not Device.tick]
    changes, step_s, due_s = _schedule(spec, time.monotonic()), 0.0, math.inf
    while True:
        while not orders.empty():
            if (order := orders.get()) is None:
                return
            if isinstance(order, SetFault):
                devices[order.meter].set_fault(order.kind)
            elif isinstance(order, Follow):
                world.machines[order.node].pid = order.pid
            link.send({})
        while changes and changes[0][0] <= time.monotonic():
            _, name, fault = changes.pop(0)
            devices[name].set_fault(fault)
        if (now_s := time.monotonic()) >= min(step_s, due_s):
            if now_s >= step_s:
                world.advance()
                step_s = now_s + STEP_S
            now_s = time.monotonic()
            dues_s = (device.tick(now_s) for device in talkers)
            due_s = min(filter(None, dues_s), default=math.inf)
        for key, _ in selector.select(max(0.0, min(step_s, due_s) - time.monotonic())):
            key.data()


def main() -> None:
    link = parent()
    orders: queue.SimpleQueue[Order | None] = queue.SimpleQueue()

    def listen() -> None:
        order: Order
        for order in link.messages(Order):
            orders.put(order)
        orders.put(None)

    threading.Thread(target=listen, daemon=True).start()
    if isinstance(spec := orders.get(), Spec):
        with ExitStack() as stack:
            # Done here, so that it is done even if the parent was killed.
            stack.callback(shutil.rmtree, spec.directory, ignore_errors=True)
            truth = stack.enter_context(Path(spec.truth).open("w")) if spec.truth else None
            _serve(spec, World(spec.nodes, truth), link, orders)
    os._exit(0)


if __name__ == "__main__":
    main()
