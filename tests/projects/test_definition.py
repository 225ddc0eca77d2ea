from projects.definition import Definition


class Part(Definition):
    name: str


class Choice(Definition):
    chosen: Part | str


class Whole(Definition):
    choices: list[Choice]


def test_members_of_a_union_that_do_not_apply_are_not_counted_as_mistakes():
    assert len(Whole.parse({"choices": [{"chosen": "text"}] * 11_000}).choices) == 11_000
