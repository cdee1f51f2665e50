"""Calibration and inference on a real cluster: a head that has no CPUs, and two workers, all on loopback."""

import os
import secrets
from functools import partial

import numpy as np
import pytest
import torch

import manual
import qlower
from support import TwoInputs, content, images

# Ray reads these when it is imported. The first keeps it on 127.0.0.1, on every system.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    # Without a token, Ray would save a new one in the home folder.
    RAY_AUTH_TOKEN=secrets.token_hex(),
    # Workers would otherwise starve on a busy machine.
    RAY_worker_niceness="0",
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


def test_shards_on_two_workers_give_the_file_of_one_process(one_input, tmp_path):
    x = images(24).numpy()
    labels = one_input(x).argmax(1)

    def shard(rows):
        (tmp_path / f"node {ray.get_runtime_context().get_node_id()}").touch()
        return ((x[row : row + 1], labels[row : row + 1]) for row in rows)

    np.savez(tmp_path / "rest.npz", x=x[20:], labels=labels[20:])
    shards = [partial(shard, rows) for rows in (range(3), range(3, 20), range(0))] + [tmp_path / "rest.npz"]
    # Just beyond what integers alone give, so that the search has to run too.
    target = qlower.quantize(one_input, x, effort="high").summary().sqnr_db + 0.3
    options = {"effort": "high", "max_drop": 10, "min_sqnr": target}

    q = qlower.quantize(one_input, qlower.ray.Shards(shards), **options)

    assert len(list(tmp_path.glob("node *"))) == 2
    assert content(q, tmp_path) == content(qlower.quantize(one_input, (x, labels), **options), tmp_path)


def test_the_manuals_example_calibrates_a_module_on_a_dataset_and_runs_it_there(tmp_path):
    model, columns = TwoInputs(), {"image": images(21).numpy(), "extra": torch.randn(21, 4).numpy()}
    rows = [{"label": i, **{name: column[i] for name, column in columns.items()}} for i in range(21)]
    names = {"model": model, "dataset": ray.data.from_items(rows, override_num_blocks=4)}
    (example,) = (block for block in manual.BLOCKS if "qlower.ray" in block)

    exec(example, names)

    q, batch = names["q"], names["batch"]
    assert content(q, tmp_path) == content(qlower.quantize(model, columns), tmp_path)
    assert set(batch) == {"image", "extra", "label", "output"}
    assert np.array_equal(batch["output"], q(batch["image"], batch["extra"]))
    assert np.array_equal(batch["output"][batch["label"].argsort()], q(**columns))


def test_a_fault_in_a_shard_is_raised_as_in_one_process_and_frees_the_workers(one_input):
    with pytest.raises(qlower.Error, match=r"^shard 1: batch 0"):
        qlower.quantize(one_input, qlower.ray.Shards([images(2).numpy(), images(2, side=5).numpy()], workers=1))
    ray.get(ray.util.placement_group([{"CPU": 1}] * 2).ready(), timeout=120)
