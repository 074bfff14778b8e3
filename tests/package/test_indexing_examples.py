from examples import local_attention, stack


def test_local_attention_learns_its_pads():
    assert local_attention.main() > 0.95


def test_stack_learns_subtraction():
    assert stack.main() < 1e-3
