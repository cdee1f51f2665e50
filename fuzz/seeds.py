"""Makes the fuzzers' first inputs from the test files: seeds.py TESTDATA EXPORTS FOLDER.

Small inputs run fastest, so each model is cut into the parts that lead to one node, and of the parts that end in the
same kind of node only the smallest few are kept. fuzz/src/containers.rs describes the form of an input.
"""

import hashlib
import io
import json
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

KEPT_OF_A_KIND = 2
Json = Any
Seeds = Iterator[tuple[str, bytes]]
Fields = list[tuple[int, int | bytes]]


def compact(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def join(parts: dict[str, bytes]) -> bytes:
    return b"".join(b"\n--part--" + name.encode() + b"\n" + content for name, content in parts.items())


def ancestors(nodes: list[tuple[set[Any], set[Any]]], last: int) -> tuple[list[int], set[Any]]:
    """From what each node reads and makes: those that `last` needs, and all the values that they touch."""
    kept: list[int] = []
    values = set(nodes[last][1])
    for index in range(last, -1, -1):
        if nodes[index][1] & values:
            kept.insert(0, index)
            values |= nodes[index][0] | nodes[index][1]
    return kept, values


def unzip(content: bytes, prefix: str = "") -> dict[str, bytes]:
    members: dict[str, bytes] = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            member = archive.read(name)
            if not re.search("(sample|example)_inputs|version|serialization_id", name):
                members |= unzip(member, f"{name}!") if member.startswith(b"PK") else {prefix + name: member}
    return members


def names(value: Json) -> set[str]:
    return set(re.findall(r'"(?:as_)?name":"([^"]*)"', compact(value).decode()))


def without_notes(value: Json) -> Json:
    if isinstance(value, dict):
        unread = ("metadata", "device", "layout", "requires_grad", "kind", "is_hop_single_tensor_return")
        return {key: without_notes(item) for key, item in value.items() if key not in unread}
    return [without_notes(item) for item in value] if isinstance(value, list) else value


def pt2(content: bytes) -> Seeds:
    members = unzip(content)
    path = next(name for name in members if name.endswith(("models/model.json", "exported_program.json")))
    program = without_notes(json.loads(members.pop(path)))
    module = program["graph_module"]
    graph = module["graph"]
    yield f"whole {len(content) % 8}", join({path: compact(program)} | members)
    for relu in [node for node in graph["nodes"] if names(node["outputs"]) == {"relu"}]:
        graph["nodes"] += own_calls(relu["inputs"][0]["arg"]["as_tensor"]["name"])
    edges = [(names([given["arg"] for given in node["inputs"]]), names(node["outputs"])) for node in graph["nodes"]]
    for index, node in enumerate(graph["nodes"]):
        kept, values = ancestors(edges, index)
        outputs = [{"as_tensor": {"name": name}} for name in sorted(edges[index][1])]
        specs = [spec for spec in module["signature"]["input_specs"] if names(spec) & values]
        part = {
            "graph": {
                "inputs": [],
                "outputs": outputs,
                "nodes": [graph["nodes"][at] for at in kept],
                "tensor_values": {name: meta for name, meta in graph["tensor_values"].items() if name in values},
            },
            "signature": {"input_specs": specs, "output_specs": [{"user_output": {"arg": arg}} for arg in outputs]},
        }
        text = compact({"graph_module": part, "schema_version": program["schema_version"]})
        for name in edges[index][1] & graph["tensor_values"].keys():
            # The importer would refuse any change that gives another result than the recorded numbers.
            meta = graph["tensor_values"][name]
            free = meta | {"sizes": [{"as_expr": {"expr_str": "s"}}] * len(meta["sizes"])}
            text = text.replace(compact({name: meta})[1:-1], compact({name: free})[1:-1])
        kind = f"{node['target']} {[given['name'] for given in node['inputs']]}"
        yield kind, join({path: text} | used_weights(members, compact(specs).decode()))


def own_calls(x: str) -> Iterator[Json]:
    """Calls of the operators that the Python package registers with torch, on `x` and its ReLU."""
    custom = {"name": "my::op", "operands": ["x"], "dtype": "f32", "shape": []}
    body = [{"node": {"name": "inner", "op": {"unary": "tanh"}, "inputs": [0]}}]
    step = {"name": "outer", "op": {"custom": custom}, "inputs": [0], "body": body, "result": 1}
    node = {"version": 1, "symbols": ["n"], "operands": [{"computed": ["f32", []]}], "dtype": "f32", "shape": []}
    mark = {"operator": "my::op", "operands": ["x"], "attributes": {"slope": [0.5, None]}}
    arguments = {
        "result": {"as_tensor": {"name": "relu"}},
        "operands": {"as_tensors": [{"name": x}]},
        "sizes": {"as_ints": [2]},
        "node": {"as_string": compact(node | {"node": step}).decode()},
        "mark": {"as_string": compact(mark).decode()},
    }
    inputs = [{"name": name, "arg": arg} for name, arg in arguments.items()]
    for target in ("torch.ops.qlower.custom.default", "torch.ops.qlower_trace.mark.default"):
        yield {"target": target, "inputs": inputs, "outputs": [{"as_tensor": {"name": target}}]}


def used_weights(members: dict[str, bytes], signature: str) -> dict[str, bytes]:
    members = dict(members)
    for path in [name for name in members if name.endswith("_config.json")]:
        config = without_notes(json.loads(members[path])["config"])
        used = {name: entry for name, entry in config.items() if f'"{name}"' in signature}
        members[path] = compact({"config": used})
        for file in {entry["path_name"] for entry in config.values()} - {entry["path_name"] for entry in used.values()}:
            members.pop(f"{path.rpartition('/')[0]}/{file}", None)
    return members


def qmodel(content: bytes) -> Seeds:
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    graph = json.loads(header.pop("__metadata__")["graph"])
    yield "as it is", content
    edges = [(set(value.get("node", {}).get("inputs", [])), {index}) for index, value in enumerate(graph["values"])]
    for index, last in enumerate(graph["values"]):
        kept, _ = ancestors(edges, index)
        values = json.loads(compact([graph["values"][at] for at in kept]))
        for node in (value["node"] for value in values if "node" in value):
            node["inputs"] = [kept.index(at) for at in node["inputs"]]
        text = compact(graph | {"values": values, "outputs": [["y", len(kept) - 1]]})
        entries = {key: dict(entry) for key, entry in header.items() if compact(key) in text}
        tensors = {key: content[start:][slice(*entry.pop("data_offsets"))][:64] for key, entry in entries.items()}
        kind = re.sub(r"[-\d.e,]+(?=[],}])", "", compact(last.get("node", {}).get("op")).decode())
        yield kind, join({"graph": text, "entries": compact(entries)} | tensors)


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def decode(message: int | bytes) -> Fields:
    """A protobuf message that holds only whole numbers and byte strings."""
    assert isinstance(message, bytes)
    stream = io.BytesIO(message)

    def number() -> int:
        byte = stream.read(1)[0]
        return byte if byte < 0x80 else byte & 0x7F | number() << 7

    fields: Fields = []
    while stream.tell() < len(message):
        key, value = number(), number()
        fields.append((key >> 3, stream.read(value) if key & 7 == 2 else value))
    return fields


def encode(fields: Iterable[tuple[int, int | bytes]]) -> bytes:
    return b"".join(
        varint(tag << 3) + varint(value)
        if isinstance(value, int)
        else varint(tag << 3 | 2) + varint(len(value)) + value
        for tag, value in fields
    )


def under(tag: int, fields: Fields) -> list[int | bytes]:
    return [value for other, value in fields if other == tag]


def onnx(content: bytes) -> Seeds:
    model = decode(content)
    graph = decode(under(7, model)[0])
    nodes = [[field for field in decode(node) if field[0] != 9] for node in under(1, graph)]
    edges = [(set(under(1, node)), set(under(2, node))) for node in nodes]
    # The tags of initializers and of inputs, with those of their names.
    given = [(tag, item, under(name, decode(item))) for tag, name in ((5, 8), (11, 1)) for item in under(tag, graph)]
    for index, node in enumerate(nodes):
        kept, values = ancestors(edges, index)
        part: Fields = [(1, encode(nodes[at])) for at in kept]
        part += [(tag, item) for tag, item, name in given if values.intersection(name)]
        part += [(12, encode([(1, name)])) for name in under(2, node)]
        rest = [field for field in model if field[0] in (8, 25)]
        yield f"{under(4, node)} {len(node)}", encode([model[0], (7, encode(part)), *rest])


def arrays(content: bytes) -> Seeds:
    yield str(len(content)), content
    for code in ("<f2", ">f8", "<u8", ">i2", "|b1"):
        for fortran in (False, True):
            text = f"{{'descr': '{code}', 'fortran_order': {fortran}, 'shape': (3, 2, 1), }}\n".encode()
            array = b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + bytes(range(6 * int(code[2])))
            packed = io.BytesIO()
            with zipfile.ZipFile(packed, "w") as archive:
                archive.writestr(zipfile.ZipInfo("x.npy"), array, zipfile.ZIP_DEFLATED)
            yield from [(f"{code} {fortran}", array), (f"{code} {fortran} packed", packed.getvalue())]


def main() -> None:
    testdata, exports, folder = map(Path, sys.argv[1:])
    as_they_are = [*testdata.glob("refused/*"), *testdata.glob("pt2/*storages/model.pt2")]
    for cut, pattern in [(pt2, "**/*.pt2"), (onnx, "**/*.onnx"), (qmodel, "**/*.qmodel"), (arrays, "arrays/*")]:
        kinds: dict[str, set[bytes]] = defaultdict(set)
        for file in [*testdata.glob(pattern), *exports.glob(pattern)]:
            for kind, seed in cut(file.read_bytes()):
                kinds[kind].add(seed)
        seeds = [seed for kind in kinds.values() for seed in sorted(sorted(kind), key=len)[:KEPT_OF_A_KIND]]
        seeds += [file.read_bytes() for file in as_they_are if cut is pt2]
        (folder / cut.__name__).mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            (folder / cut.__name__ / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
