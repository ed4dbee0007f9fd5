"""The Explain call: what it says, and that users' names stay text in each format."""

import re
from xml.etree import ElementTree

import grpc
import pytest
import support

from weft import v1

SVG = "{http://www.w3.org/2000/svg}"


def explain(daemon, graph=None, form="TEXT", **fields):
    request = v1.ExplainRequest(graph=graph, format=form, **fields)
    return b"".join(part.chunk for part in daemon.stub().Explain(request)).decode()


def for_each(name, body, place="", over=64, **accesses):
    operands = [{"data": {"name": data}, "access": access} for data, access in accesses.items()]
    loop = {"body": body, "over": [{"end": over}], "operands": operands}
    return {"name": name, "place": place, "for_each": loop}


def graph_of(tasks, names="xty", outputs=("y",)):
    data = [{"name": name, "layout": {"dtype": "I32", "shape": [64]}} for name in names]
    return support.graph({"data": data, "tasks": tasks, "outputs": list(outputs)})


def pipeline(last_name="mirror"):
    return graph_of(
        [
            for_each("start", "t(i) = i;", "device:0", t="WRITE"),
            for_each("twice", "x(i) = 2 * t(i);", "device:0", t="READ", x="WRITE"),
            for_each("shift", "y(i) = x(63 - i);", "device:0", x="READ", y="WRITE"),
            for_each(last_name, "y(i) += 1;", "device:1", y="UPDATE"),
        ]
    )


def test_text_has_the_order_the_copies_the_states_and_the_passes(cpu_daemon):
    text = explain(cpu_daemon, pipeline())
    assert re.search(r'task 2 "shift": for_each of 64\n(.*\n){3} +after task 1 \(x\)', text)
    assert re.search(r"copy y, device:0 -> device:1, 256 bytes\n +because it is invalid at", text)
    assert "because it is an output" in text
    assert 'after task 3 "mirror", y: host I, device:0 M -> I, device:1 I -> M' in text
    assert 'task 0 "start" and task 1 "twice": one launch; never stored: "t"' in text
    assert re.search('for task "start"\n +for task "twice"\n +for task "shift"', text)
    assert re.search('task 2 "shift" joins no earlier task: .* another index of "x"', text)
    assert not cpu_daemon.stub().ListJobs(v1.ListJobsRequest()).jobs


def test_a_registered_graph_is_explained_with_the_options_of_a_run(cpu_daemon):
    graph = cpu_daemon.stub().RegisterGraph(v1.RegisterGraphRequest(graph=pipeline()))
    for passes, launches in (([], 2), (["chain"], 3), (["chain", "fuse"], 4)):
        options = v1.RunOptions(disabled_passes=passes)
        text = explain(cpu_daemon, graph_id=graph.id, options=options)
        assert f"launches: {launches}" in text
        assert ("a chain of 2 stages" in text) == (not passes)


def test_a_job_with_values_of_its_own_and_a_loop_is_explained(cpu_daemon):
    text = (
        cpu_daemon.weft("explain", support.ROOT / "examples/conjugate_gradients.yaml").ok().stdout
    )
    assert "unless it is valid there already: A.value to device:0" in text
    assert "unless more, go to" in text
    assert 'which also folds "pAp"' in text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"graph_id": 999}, "999"),
        ({"graph": graph_of([]), "form": 9}, "TEXT, DOT or SVG"),
        ({"graph": graph_of([])}, '"y", which has no value'),
    ],
)
def test_what_cannot_be_explained_is_refused_with_its_cause(cpu_daemon, fields, cause):
    with pytest.raises(grpc.RpcError) as failure:
        explain(cpu_daemon, **fields)
    assert cause in failure.value.details()


def test_names_stay_text_in_every_format(cpu_daemon):
    name = '</text><b>&lt;"];\\N é'
    graph = pipeline(name)
    graph.tasks[0].location.file = "a\x1b[2J\n\uffff.yaml"

    picture = ElementTree.fromstring(explain(cpu_daemon, graph, "SVG"))
    tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
    assert tags == {"svg", "marker", "path", "rect", "g", "text"}
    assert any(name in text.text for text in picture.iter(f"{SVG}text"))

    dot = explain(cpu_daemon, graph, "DOT")
    assert r"</text><b>&amp;lt;\"];\\N é" in dot
    assert "<b>" not in re.sub(r'"(\\.|[^"\\\n])*"', "", dot)

    text = explain(cpu_daemon, graph)
    assert name in text
    assert "a\ufffd[2J\ufffd\ufffd.yaml" in text


def test_a_huge_graph_gives_a_bounded_picture_whose_boxes_do_not_overlap(cpu_daemon):
    names = [f"v{number}" for number in range(7)]
    fills = [{"fill": {"target": {"data": {"name": v}}, "value": {"integer": 1}}} for v in names]
    pairs = [(names[n * n % 7], names[(n * n + 1 + n % 5) % 7]) for n in range(20_000)]
    copies = [
        {"copy": {"from": {"data": {"name": a}}, "to": {"data": {"name": b}}}} for a, b in pairs
    ]
    graph = graph_of(fills + copies, names, names)
    svg = explain(cpu_daemon, graph, "SVG")
    assert len(svg) < 1_000_000
    assert "19757 more tasks are not shown" in svg
    assert "18007 more tasks are not shown" in explain(cpu_daemon, graph)

    rectangles = ElementTree.fromstring(svg).find(f"{SVG}g").iter(f"{SVG}rect")
    boxes = [[int(box.get(key)) for key in ("x", "y", "width", "height")] for box in rectangles]
    assert len(boxes) == 250
    for at, (x, y, width, height) in enumerate(boxes):
        for u, v, across, down in boxes[:at]:
            assert x >= u + across or u >= x + width or y >= v + down or v >= y + height
