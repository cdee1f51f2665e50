"""Calibration and inference on a real cluster: a head that has no CPUs, and two workers, all on loopback."""

import os
import secrets
from functools import partial

import numpy as np
import pytest
import torch

import manual
import qlower
from support import DEMO, TwoInputs, content, images

# Ray reads these when it is imported. The first keeps it on 127.0.0.1, on every system.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    # Without a token, Ray would save a new one in the home folder.
    RAY_AUTH_TOKEN=secrets.token_hex(),
    RAY_agent_register_timeout_ms="120000",
)

import ray
from ray.cluster_utils import Cluster

import qlower.ray

# Ray leaves files and processes to its own shutdown, and warns of them.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    node = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "object_store_memory": 100 << 20}
    with pytest.MonkeyPatch.context() as patch:
        # Even with the dashboard and usage statistics off, this process would ask which cloud it is in, and report.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
        cluster = Cluster(initialize_head=True, head_node_args={**node, "num_cpus": 0, "include_dashboard": False})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, **node)
        ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_shards_on_two_workers_give_the_file_of_one_process(clothes, tmp_path):
    def shard(x):
        (tmp_path / f"node {ray.get_runtime_context().get_node_id()}").touch()
        return iter(np.array_split(x, 2) if len(x) else [])

    np.save(tmp_path / "rest.npy", clothes[20:24])
    shards = [partial(shard, part) for part in (clothes[:3], clothes[3:20], clothes[:0])] + [tmp_path / "rest.npy"]

    q = qlower.quantize(DEMO / "fashion.pt2", qlower.ray.Shards(shards))

    assert len(list(tmp_path.glob("node *"))) == 2
    assert content(q, tmp_path) == content(qlower.quantize(DEMO / "fashion.pt2", clothes[:24]), tmp_path)


def test_a_module_is_calibrated_on_a_dataset_and_then_run_on_it(tmp_path):
    model, columns = TwoInputs(), {"image": images(21).numpy(), "extra": torch.randn(21, 4).numpy()}
    columns["label"] = model.eval()(*map(torch.from_numpy, columns.values())).argmax(1).numpy()
    rows = [{"id": str(i), **{name: column[i] for name, column in columns.items()}} for i in range(21)]
    dataset = ray.data.from_items(rows, override_num_blocks=4)
    options = {"effort": "high", "max_drop": 0.0}

    q = qlower.quantize(model, qlower.ray.Shards(dataset, workers=2), **options)
    results = qlower.ray.predict(q, dataset, workers=2, batch_size=4).take_all()

    assert content(q, tmp_path) == content(qlower.quantize(model, columns, **options), tmp_path)
    results.sort(key=lambda row: int(row["id"]))
    assert set(results[0]) == {"id", "label", "output"}
    assert np.array_equal([row["output"] for row in results], q(columns["image"], columns["extra"]))


def test_a_fault_in_a_shard_is_raised_as_in_one_process_and_frees_the_workers(clothes):
    with pytest.raises(qlower.Error, match=r"^shard 1: batch 0"):
        qlower.quantize(DEMO / "fashion.pt2", qlower.ray.Shards([clothes[:2], clothes[:2, :, :5]]))
    assert ray.get(ray.remote(num_cpus=1)(lambda: "free").remote(), timeout=120) == "free"


def test_the_manuals_example_runs():
    names = manual.readers_names()
    rows = [{"image": image.numpy(), "label": int(label)} for image, label in names["loader"].dataset]
    (example,) = (block for block in manual.BLOCKS if "qlower.ray" in block)
    exec(example, names := {**names, "dataset": ray.data.from_items(rows, override_num_blocks=2)})
    assert names["batch"]["output"].shape == (20, 4)
