from concurrent.futures import ThreadPoolExecutor

from lab.tiny_model import tiny_model
from trtbake.compiler.cpu_convert import convert
from trtbake_server.cpu.engine import CpuGenerator
from trtbake_server.models.generation import Generation


def test_the_cpu_engine_repeats_a_seeds_answer_whatever_runs_beside_it(tmp_path):
    convert(tiny_model(tmp_path / "model"), tmp_path / "engine", "float32")
    engine = CpuGenerator(str(tmp_path / "engine"), concurrency=4)

    def answer(seed):
        return tuple(engine.generate(Generation([1, 2], 30, top_p=1, seed=seed), lambda token: True))

    alone = answer(0)
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(answer, [0, None, 2**64 - 1, None] * 3))
    assert answers[::4] == [alone] * 3
    assert len({*answers}) == 2 + 6
