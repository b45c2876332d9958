"""Real processes under jax.distributed, on the loopback interface."""

import pytest
from processes import run_job


@pytest.mark.parametrize(("name", "nodes"), [("rawbuf", 2), ("rawbuf", 4), ("rawbuf_cuda", 2)])
def test_processes_see_the_same_devices_and_fill_their_own_shards(name, nodes):
    code = f"""
        rawbuf.initialize()
        devices = jax.devices({name!r})
        seen = [(device.id, device.process_index) for device in devices]
        assert seen == [(id, id // 4) for id in range({4 * nodes})]
        sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "x"), jax.P("x"))
        whole = np.arange(3 * len(devices), dtype=np.int32).reshape(-1, 3)
        array = jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
        shards = [(it.device.id, np.asarray(it.data).tolist()) for it in array.addressable_shards]
        assert shards == [(id, [whole[id].tolist()]) for id in range(4 * index, 4 * index + 4)]
        assert jax.default_backend() == "cpu"
    """
    run_job(code, nodes, imports="rawbuf", RAWBUF_DISTRIBUTED="1")


def test_a_job_whose_other_node_lacks_the_package_does_not_stall():
    code = """
        if index == 1:
            import rawbuf
            rawbuf.initialize()
            assert len(jax.devices("rawbuf")) == 4
        assert len(jax.devices("cpu")) == 4 and ("rawbuf" in sys.modules) == (index == 1)
    """
    run_job(code, imports="sys")


def test_options_for_other_plugins_are_passed_over_and_misspelt_ones_refused():
    code = """
        theirs = "ml_framework_name:JAX;cpu_device_count:9;mock_gpu_topology:1x1x1;num_cores:2"
        jax.config.update("jax_pjrt_client_create_options", theirs + ";device_count:3")
        rawbuf.initialize()
        assert len(jax.devices("rawbuf")) == 3
        for wrong, end in ("redzone_byte", "s"), ("memory_limit", "_bytes"):
            with pytest.raises(Exception, match=f'nearest known one is "{wrong}{end}"'):
                jax._src.xla_bridge.make_pjrt_c_api_client("rawbuf", {wrong: 4096})
        time.sleep(0.3)  # XLA takes 5 s to end a job whose clients have only just started.
    """
    run_job(code, count=1, imports="pytest, rawbuf, time")
