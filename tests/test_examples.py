import importlib.util
from pathlib import Path

import pandas as pd
import pytest

from whycheck.reading.gold import load_gold
from whycheck.reading.options import ReadOptions

torch = pytest.importorskip("torch")

CIDDS = """\
Date first seen,Duration,Proto,Src IP Addr,Src Pt,Dst IP Addr,Dst Pt,Packets,Bytes,Flags,class
2020-01-06 12:00:00.250,  2.000,TCP  ,192.168.0.51,13107,20001_7,443,  901,   1.2 M,.AP.S.,normal
2020-01-07 06:00:00.000,  0.500,TCP  ,20001_9,80,192.168.0.2,65535,1,100,  0xd1,normal
2020-01-08 00:00:01.000,  0.000,UDP  ,192.168.0.3,5000,DNS,53,2,200,......,normal
2020-01-09 10:00:00.000,  0.000,IGMP ,192.168.0.3,0,EXT_SERVER,0,2,108,......,normal
2020-01-12 23:59:59.999,  0.001,ICMP ,DNS,0,EXT_SERVER,3.3,1,150,......,normal
"""


@pytest.fixture(scope="module")
def recipe():
    path = Path(__file__).parents[1] / "examples" / "flow_generator.py"
    spec = importlib.util.spec_from_file_location("flow_generator", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def real(recipe, tmp_path):
    torch.manual_seed(0)
    (tmp_path / "cidds.csv").write_text(CIDDS)
    return recipe.read_cidds(tmp_path / "cidds.csv")


def test_cidds_spellings_are_read_as_numbers(recipe, real):
    assert real[recipe.PROTOCOLS].to_numpy().argmax(axis=1).tolist() == [2, 2, 1, 0]
    assert real[recipe.WEEKDAYS].to_numpy().argmax(axis=1).tolist() == [0, 1, 2, 6]
    assert real["bytes"].tolist() == [1_200_000, 100, 200, 150]
    assert real["destination_port"].tolist() == [443, 65_535, 53, 3]
    assert real[recipe.FLAGS][:2].to_numpy().tolist() == [[0, 1, 1, 0, 1, 0], [0, 1, 0, 0, 0, 1]]
    source, destination = (
        real[end].to_numpy().tolist() for end in (recipe.SOURCE, recipe.DESTINATION)
    )
    assert destination[0] == [*source[1][:3], 7]
    assert destination[2] == source[3] != destination[3]


def test_the_encoding_is_the_papers_and_decoding_undoes_it(recipe, real):
    encoding = recipe.Encoding.of(real)
    encoded = encoding.encode(real)
    assert encoded.shape == (4, 30)
    first = dict(zip(real.columns, encoded[0].tolist(), strict=True))
    expected = {"time": 0.5, "source_4": 0.2, "source_port": 0.2, "duration": 1, "packets": 1}
    assert {name: first[name] for name in expected} == pytest.approx(expected)
    pd.testing.assert_frame_equal(encoding.decode(encoded), real, check_dtype=False)


def test_samples_make_a_balanced_gold_file_that_follows_the_rule(recipe, real, tmp_path):
    encoding = recipe.Encoding.of(real)
    # Noise of any size, so that snapping has work to do.
    flows = recipe.sample(lambda noise: noise[:, :30], encoding, each=50, most=1_000)
    assert flows["y"].value_counts().tolist() == [50, 50]
    assert not flows.duplicated().any()
    assert (flows.drop(columns="duration").dtypes == "int64").all()
    assert encoding.encode(flows.drop(columns="y")).aminmax() == (0, 1)
    assert (flows[recipe.WEEKDAYS].sum(axis=1) == 1).all()
    assert (flows[recipe.PROTOCOLS].sum(axis=1) == 1).all()
    tcp, flagged = flows["protocol_TCP"] == 1, flows[recipe.FLAGS].any(axis=1)
    assert flows["y"].tolist() == (tcp | ~flagged).tolist()

    recipe.with_explanations(flows).to_csv(tmp_path / "flows.csv", index=False)
    _, gold = load_gold(tmp_path / "flows.csv", ReadOptions(), recipe.GROUPS)
    relevant = pd.DataFrame(gold.relevant, columns=gold.table.names)
    assert relevant["protocol"].tolist() == (tcp | flagged).tolist()
    assert relevant["syn"].tolist() == (~flagged | (~tcp & (flows["syn"] == 1))).tolist()
    assert not relevant.drop(columns=["protocol", *recipe.FLAGS]).any(axis=None)


def test_sampling_gives_up_on_a_generator_that_makes_no_mistake(recipe, real):
    encoding = recipe.Encoding.of(real)
    with pytest.raises(SystemExit, match="100 samples gave 4 valid and 0 invalid distinct flows"):
        recipe.sample(lambda _: encoding.encode(real).repeat(25, 1), encoding, each=5, most=100)


def test_training_moves_the_generator_toward_the_real_flows(recipe, real):
    encoded = recipe.Encoding.of(real).encode(real)

    def distance(steps):
        generated = recipe.train(encoded, steps)(torch.randn(500, recipe.NOISE))
        return (generated.mean(dim=0) - encoded.mean(dim=0)).abs().mean()

    assert distance(steps=40) < 0.75 * distance(steps=0)
