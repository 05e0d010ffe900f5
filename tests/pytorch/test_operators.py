NO_COLLECTIVES = {
    "check_for_nan",  # it involves no other rank
    "monitored_barrier_",  # it is made of gloo's own messages, and has no work to time
}
SEEN_AT_THEIR_CALLERS = {"_allgather_base_", "_reduce_scatter_base_"}


def test_every_collective_of_this_pytorch_is_counted():
    import torch

    from stepwatch.client.pytorch.collectives import OPERATORS

    names = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    operators = {name.partition(".")[0] for namespace, _, name in names if namespace == "c10d"}
    assert operators - NO_COLLECTIVES - SEEN_AT_THEIR_CALLERS == set(OPERATORS)


def test_a_gather_into_one_tensor_counts_the_whole_array(watch_on_gpu):
    scrape, _ = watch_on_gpu("""
        join_world(4)
        trainer, whole = Trainer(lambda phase: None), torch.empty(4 * 256, device="cuda")
        dist.gather_single(whole[:256].clone(), whole, dst=0)
        trainer.step()
    """)
    assert scrape.by("op", "collective_bytes_total") == {"gather": 4096}
