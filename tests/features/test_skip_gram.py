import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid, normalize

from gmv.features import skip_gram
from gmv.features.skip_gram import train_skip_gram


def generate_sentences(topic_count, words_per_topic, sentence_count, sentence_length):
    generator = np.random.default_rng(0)
    word_indices = generator.integers(words_per_topic, size=(sentence_count, sentence_length))
    return [
        [f"{row % topic_count}-{index}" for index in indices]
        for row, indices in enumerate(word_indices)
    ]


def test_nearest_neighbours_share_a_topic():
    # Topics alternate and sentences are short, so windows that crossed them would mix topics.
    word_indices, vectors = train_skip_gram(generate_sentences(2, 200, 40_000, 2), width=16)
    topics = torch.tensor([int(word[0]) for word in word_indices])
    vectors = normalize(vectors - vectors.mean(dim=0))
    neighbours = (vectors @ vectors.T).topk(20).indices
    assert (topics[neighbours] == topics[:, None]).all()


def test_vectors_depend_on_seed_and_not_on_global_random_state():
    sentences = generate_sentences(2, 50, 100, 8)
    state = torch.get_rng_state()
    expected = train_skip_gram(sentences, width=8)[1]
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert torch.equal(train_skip_gram(sentences, width=8)[1], expected)
    assert not torch.equal(train_skip_gram(sentences, width=8, seed=1)[1], expected)


@pytest.mark.parametrize("word_count", [1, 2, 5])
def test_small_vocabulary_does_not_diverge(word_count):
    _, vectors = train_skip_gram(generate_sentences(1, word_count, 2000, 20), width=16)
    assert vectors.norm(dim=1).max() < 3


def test_empty_and_one_word_sentences_are_accepted():
    word_indices, vectors = train_skip_gram([[], ["hoax"], []], width=4)
    assert word_indices == {"hoax": 0}
    assert vectors.shape == (1, 4)
    assert vectors.isfinite().all()


def test_block_update_matches_autograd_on_word_pairs():
    generator = torch.Generator().manual_seed(0)
    token_ids = torch.randint(9, (40,), generator=generator)
    sentence_ids = torch.repeat_interleave(torch.tensor([3, 1, 20, 16]))
    window_sizes = torch.randint(1, 6, (3, skip_gram.BLOCK_SIZE), generator=generator)
    negative_ids = torch.randint(9, (3, skip_gram.NEGATIVES_PER_BLOCK), generator=generator)
    inputs, outputs = torch.randn(2, 9, 4, generator=generator)

    parameters = [table.clone().requires_grad_() for table in (inputs, outputs)]
    loss = 0
    for centre, window_size in enumerate(window_sizes.flatten()[:40]):
        vector = parameters[0][token_ids[centre]]
        negatives = parameters[1][negative_ids[centre // skip_gram.BLOCK_SIZE]]
        for context in range(40):
            same_sentence = sentence_ids[centre] == sentence_ids[context]
            if same_sentence and 0 < abs(centre - context) <= window_size:
                loss -= logsigmoid(parameters[1][token_ids[context]] @ vector)
                loss -= skip_gram.NEGATIVES_PER_PAIR * logsigmoid(-negatives @ vector).mean()
    loss.backward()

    sentence_blocks = skip_gram._split_into_blocks(sentence_ids, padding=-1)
    pair_mask = skip_gram._compute_pair_mask(sentence_blocks, window_sizes)
    token_blocks = skip_gram._split_into_blocks(token_ids, padding=0)
    skip_gram._update_vectors(inputs, outputs, token_blocks, negative_ids, pair_mask, 0.1)
    for actual, parameter in zip((inputs, outputs), parameters, strict=True):
        torch.testing.assert_close(actual, parameter.detach() - 0.1 * parameter.grad)
