"""Code that looks like a known method, or like a plainer step than it is, is not titled as one."""

import pytest
import torch
import torch.nn.functional as F
from readings import analysed, first_page, page_named, titles
from test_claims import X, convolution, in_turn, mlp, module, opening
from torch import nn


def told(forward, x=X, **members):
    return titles(first_page(module(forward, **members), x=x))


def test_an_intermediate_result_is_not_called_the_input():
    def forward(self, x):
        return x.flatten(1).unflatten(1, (3, 10)).cumsum(1).exp().amax((1, 2))

    assert told(forward)[-1].endswith("over axes 1 and 2")


@pytest.mark.parametrize("choose", [lambda scores: scores.softmax(-1), lambda scores: scores.argmax(-1)])
def test_what_is_chosen_among_is_not_called_the_features(choose):
    def forward(self, x):
        return choose(self.score(x))

    assert "over axis 2" in told(forward, score=nn.Linear(6, 3))[-1]


def test_a_straight_through_estimator_is_no_residual():
    def forward(self, x):
        return x + (self.quantize(x).round() - x).detach()

    assert "residual" not in str(told(forward, quantize=nn.Linear(6, 6)))


def test_branches_that_feed_each_other_are_not_parallel():
    def chained(self, x):
        first = self.f(x)
        return x + first + self.g(first.tanh() * x)

    def parallel(self, x):
        return x + self.f(x) + self.g(x)

    for forward in (chained, parallel):
        ideas = first_page(module(forward, f=mlp(6), g=mlp(6)), x=X).words.contents.ideas
        assert any(idea.title.key.endswith("parallel") for idea in ideas) == (forward is parallel)


def test_softmax_masks_that_blend_images_have_no_queries():
    def forward(self, x):
        images, masks = self.decode(self.embed(x)).chunk(2, -1)
        return (images * masks.softmax(1)).sum(1)

    words = str(told(forward, embed=nn.Linear(6, 8), decode=nn.Linear(8, 22)))
    assert "queries" not in words


def test_the_layers_of_one_network_are_not_counted_again_as_rounds():
    def forward(self, x):
        for place, layer in enumerate(self.layers):
            x = F.relu(layer(x)) if place < 2 else layer(x)
        return x

    layers = nn.ModuleList([nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 4)])
    assert told(forward, layers=layers) == [
        "2 hidden layers, each with an activation, then the last layer: 6 → 4"
    ]


def test_attention_among_weights_is_not_counted_as_a_linear_layer():
    def inner(self, queries):
        return self.o(F.scaled_dot_product_attention(self.q(queries), self.k(queries), self.v(queries)))

    def forward(self, x):
        return x.cumsum(1), self.inner(self.queries)

    block = module(inner, **{name: nn.Linear(6, 6) for name in "qkvo"})
    assert "5 linear" not in str(told(forward, inner=block, queries=nn.Parameter(torch.randn(1, 3, 6))))


def test_a_product_of_two_halves_does_not_treat_each_value_by_itself():
    def forward(self, x):
        first, second = x.chunk(2, -1)
        return first.exp() * second

    assert told(forward) == ["combine the results above, value by value"]


def test_a_call_that_only_keeps_a_count_is_not_told_by_it():
    def store(self, x):
        self.count.add_(1)
        self.last.copy_(x[:, -1])
        return x

    def forward(self, x):
        return self.cache(x)

    cache = module(store, count=torch.zeros(1), last=torch.zeros(2, 6))
    assert told(forward, cache=cache) == ["cache: pass the input on unchanged"]


@pytest.mark.parametrize(
    ("finish", "is_output"),
    [
        (lambda y, x: y.softmax(-1), True),
        (lambda y, x: (y, y.pow(2).mean()), True),
        (lambda y, x: y.cumsum(1), False),
        (lambda y, x: y.sigmoid() * x[..., :3], False),
    ],
)
def test_a_last_layer_gives_the_output_only_if_little_follows(finish, is_output):
    def forward(self, x):
        return finish(self.last(self.first(x).cumsum(1)), x)

    words = str(told(forward, first=nn.Linear(6, 9), last=nn.Linear(9, 3)))
    assert ("the model's output" in words) == is_output


def test_segments_of_an_inner_axis_are_not_called_features():
    def forward(self, x):
        return self.mix(x.transpose(1, 2).cumsum(2).reshape(2, 6, 2, 2, 3))

    assert told(forward, torch.randn(2, 12, 6), mix=nn.Linear(3, 2))[-1].endswith("last axis (3 → 2)")


def test_neither_of_two_axes_that_layers_made_is_called_the_features():
    def forward(self, x):
        return self.last(self.rows(x).unsqueeze(-1) * self.columns(x).unsqueeze(-2)).cumsum(0)

    layers = {"rows": nn.Linear(6, 3), "columns": nn.Linear(6, 4), "last": nn.Linear(4, 7)}
    assert "linear layer on the last axis (4 → 7)" in str(told(forward, **layers))


def test_a_module_that_no_attribute_holds_goes_by_its_variable():
    smoother = module(lambda self, x: x.cumsum(1).cumprod(2))

    def forward(self, x):
        return smoother(x)

    assert told(forward)[0].startswith("smoother: ")


def test_a_projection_is_not_titled_as_the_rotation_after_it():
    def rotated(x):
        angles = torch.arange(5.0)[:, None] * torch.tensor([1.0, 0.1])
        first, second = x.chunk(2, -1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def forward(self, x):
        queries, keys = rotated(self.q(x)), rotated(self.k(x))
        return F.scaled_dot_product_attention(queries, keys, x)

    page = first_page(module(forward, q=nn.Linear(6, 4), k=nn.Linear(6, 4)), x=X)
    assert "idea_rotary_embedding.label" in [idea.label.key for idea in page.words.contents.ideas]
    assert "rotate queries" not in str(titles(page))


def test_a_page_that_resamples_opens_with_what_it_does():
    words = opening(lambda self, x: self.conv(x).relu(), conv=nn.Conv1d(5, 4, 3, stride=2, padding=1))
    assert words.endswith("downsample by a strided convolution: 6 → 3.")


def test_a_docstring_that_opens_with_a_long_argument_is_no_summary():
    def forward(self, x):
        """decoder_attention_mask (`Tensor`, optional): Mask to avoid attention on some queries."""
        return x.cumsum(1)

    model = module(forward)
    type(model).__doc__ = forward.__doc__
    assert "decoder_attention_mask" not in str(first_page(model, x=X).summary())


def test_a_list_of_unlike_tensors_is_not_given_the_shape_of_its_first():
    def forward(self, x):
        return x[1].cumsum(1) + x[0].mean()

    assert "(2, 5, 6)" not in str(first_page(module(forward), x=[X, torch.randn(2, 3)]).summary())


def test_a_sink_is_neither_a_token_nor_a_key():
    def forward(self, x):
        scores = (self.q(x) @ self.k(x).mT).masked_fill(torch.ones(5, 5).triu(1).bool(), -torch.inf)
        scores = torch.cat([scores, self.sink.expand(2, 5, 1)], -1)
        weights = (scores - scores.max(-1, keepdim=True).values).softmax(-1)
        return weights[..., :-1] @ self.v(x)

    layers = {name: nn.Linear(6, 4) for name in "qkv"}
    page = first_page(module(forward, sink=nn.Parameter(torch.zeros(1, 1, 1)), **layers), x=X)
    assert "against 5 keys" in str(page.summary()) and "No query sees a later position" in str(page.summary())
    assert "each query's 6 scores" in str([str(each) for g in page.groups for each in page.explanation_of(g)])
    assert "token" not in str(titles(page))


def test_weights_that_the_model_chooses_are_no_embedding():
    def forward(self, x):
        return x + self.biases[self.router(x).argmax(-1)]

    words = told(forward, router=nn.Linear(6, 3), biases=nn.Parameter(torch.randn(3, 6)))
    assert "embedding" not in str(words)


def test_a_layer_that_narrows_is_not_like_one_that_widens():
    def forward(self, x):
        return [layer(part) for layer, part in zip(self.layers, (x[..., :2], x[..., :5], x))]

    layers = nn.ModuleList(nn.Linear(size, 4) for size in (2, 5, 6))
    assert "like it" not in str(told(forward, layers=layers))


def test_numbered_axes_of_several_tensors_are_not_listed_as_one_tensors():
    def forward(self, x):
        return x.sum((1, 2)) + x[:, 0].sum(1)

    assert told(forward) == ["compute the result from the sum"]


def test_pooling_a_graph_into_clusters_is_no_linear_attention():
    def forward(self, x):
        shares = self.assign(x).softmax(-1)
        links = shares.mT @ x[..., :5] @ shares
        return links @ self.mix(shares.mT @ self.embed(x))

    layers = {"assign": nn.Linear(6, 3), "embed": nn.Linear(6, 8), "mix": nn.Linear(8, 4)}
    assert "attention" not in opening(forward, **layers)


def test_the_shift_of_a_norm_is_no_position_embedding():
    def forward(self, x):
        return self.embed(x) * self.scale + self.shift

    scale, shift = (nn.Parameter(torch.randn(1, 5, 8)) for _ in range(2))
    assert "add positions" not in told(forward, embed=nn.Linear(6, 8), scale=scale, shift=shift)


def test_learned_queries_are_not_among_the_projections_of_the_input():
    def forward(self, x):
        return (self.queries @ self.k(x).mT).softmax(-1) @ self.v(x)

    words = told(forward, queries=nn.Parameter(torch.randn(3, 4)), k=nn.Linear(6, 4), v=nn.Linear(6, 4))
    assert words[0] == "project to keys and values"


@pytest.mark.parametrize(
    ("expand", "title"),
    [
        (lambda x: (x[..., None] - torch.arange(3.0)).pow(2).neg().exp(), "non-linear arithmetic"),
        (lambda x: (x[..., None] - torch.arange(3.0)) * 2, "transform with 2 linear layers"),
    ],
)
def test_a_layer_on_basis_functions_is_not_told_as_linear(expand, title):
    def inner(self, x):
        return self.base(x) + self.curves(expand(x).flatten(2))

    layer = module(inner, base=nn.Linear(6, 4), curves=nn.Linear(18, 4))
    assert title in told(lambda self, x: self.layer(x), layer=layer)[0]


def test_a_network_that_makes_a_bias_does_not_score_queries_against_keys():
    def forward(self, x):
        return (self.q(x) @ self.k(x).mT + self.bias(self.offsets)[..., 0]).softmax(-1) @ self.v(x)

    layers = {name: nn.Linear(6, 4) for name in "qkv"}
    run = analysed(module(forward, bias=mlp(2), offsets=torch.randn(5, 5, 2), **layers), x=X)
    assert "attention scores" in str(titles(run.of(run.outline.variants[0])))
    page = page_named(run, "Sequential.forward")
    assert "quer" not in str([str(page.summary()), *titles(page)])


def test_a_shape_in_words_is_no_title():
    def forward(self, x):
        # Shape batch_size x seq_len x width
        return x.cumsum(1)

    assert told(forward) == ["accumulate along axis 1 of x"]


@pytest.mark.parametrize(
    "least",
    [
        lambda x: -F.max_pool1d(-x, 3, 1, 1),
        lambda x: -F.max_pool1d(-x, 2),
        lambda x: 1 - F.max_pool1d(1 - x, 2),
        lambda x: F.adaptive_max_pool1d(x * -1, 1) * -1,
        lambda x: -(-x).amax(-1),
    ],
)
def test_a_minimum_by_negation_is_not_told_as_a_plain_maximum(least):
    def forward(self, x):
        return self.least(self.conv(x))

    page = page_named(analysed(module(forward, conv=nn.Conv1d(5, 5, 1), least=least), x=X), "<lambda>")
    assert titles(page)[-1].endswith("of the negated values")


def test_a_maximum_of_such_minima_is_a_plain_one():
    def forward(self, x):
        eroded = -F.max_pool1d(-x, 3, 1, 1)
        return F.max_pool1d(eroded, 3, 1, 1)

    assert ["negated" in title for title in told(forward)] == [True, False]


def test_repeating_positions_is_upsampling_and_repeating_heads_is_not():
    def positions(self, x):
        return x + self.layer(F.avg_pool1d(x, 2)).repeat_interleave(2, -1)

    def heads(self, x):
        return x + self.layer(x).repeat_interleave(2, -1)

    assert "upsample by repeating each position: 3 → 6" in told(positions, layer=nn.Conv1d(5, 5, 1))
    assert "upsample" not in str(told(heads, layer=nn.Linear(6, 3)))


@pytest.mark.parametrize("part", [torch.real, torch.imag, lambda z: z.conj().real])
def test_a_part_of_a_complex_number_is_not_called_non_linear(part):
    def forward(self, x):
        return self.out(part(torch.fft.fft(x)))

    inner = module(forward, out=nn.Linear(6, 6))
    words = opening(lambda self, x: self.inner(x), inner=inner)
    assert "Fourier" in words and "non-linear" not in words


def test_a_matrix_made_from_the_weights_is_not_their_values():
    def forward(self, x):
        weights = (self.query(x) @ self.key(x).mT).softmax(-1)
        return weights @ (weights.mT / weights.sum(-2).max())

    assert "values" not in str(told(forward, query=nn.Linear(6, 6), key=nn.Linear(6, 6)))


def test_containers_of_several_layers_are_counted_as_stages():
    def stage(depth):
        return nn.Sequential(*(module(in_turn, first=convolution(), second=nn.ReLU()) for _ in range(depth)))

    stages = nn.Sequential(*map(stage, [1, 1, 1, 1, 3]))
    assert "5 stages of convolution" in opening(lambda self, x: self.stages(x), stages=stages)


def test_a_comment_that_states_a_size_is_quoted_but_is_no_title():
    def commented(x):
        # Reduce 32 down to 2 channels
        x = x[..., :3].cumsum(2)

        # Step 2: running product
        return x.cumprod(1)

    page = first_page(commented, x=X)
    assert "channels" not in titles(page)[0] and titles(page)[1].startswith("Step 2")
    assert str(page.comment_of(page.groups[0])) == "Reduce 32 down to 2 channels"
