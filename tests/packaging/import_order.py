"""Usage: import_order.py MODULE...

Imports the modules in that order, and then has Ember and the other libraries do real work in one process.
"""

import importlib
import sys


def use_torch(torch, _server):
    assert torch.ones(3, 3).matmul(torch.ones(3)).tolist() == [3, 3, 3]


def use_grpc(grpc, server):
    with grpc.insecure_channel(server) as channel:
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == serving


def use_flight(flight, _server):
    class Echo(flight.FlightServerBase):
        def do_action(self, _context, action):
            yield action.body

    with Echo("grpc://127.0.0.1:0") as echo, flight.connect(f"grpc://127.0.0.1:{echo.port}") as client:
        (answer,) = client.do_action(("echo", b"row"), flight.FlightCallOptions(timeout=60))
        assert answer.body.to_pybytes() == b"row"


USES = {"torch": use_torch, "grpc": use_grpc, "pyarrow.flight": use_flight}

modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
emberps = modules.pop("emberps")
with emberps.LocalCluster() as cluster, emberps.connect(cluster.servers) as ps:
    table = ps.sparse_table("users", dim=2)
    table.assign([7], [[1, 2]])
    for name, module in modules.items():
        USES[name](module, cluster.servers[0])
    assert table.pull([7]).tolist() == [[1, 2]]
print(" then ".join(sys.argv[1:]), "work together")
