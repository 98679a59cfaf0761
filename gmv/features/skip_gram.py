"""Skip-gram with negative sampling (Mikolov et al., 2013), trained by blocks of tokens.

The objective, initialisation and hyperparameters are word2vec's. Two things differ, so that a
step is three batched matrix products: a block of consecutive tokens shares its negative samples,
weighted to give the same expected gradient, and the gradients of several blocks, drawn at
random, are summed.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

EPOCH_COUNT = 5
WINDOW_SIZE = 5  # each token draws its own, from 1 to this
NEGATIVES_PER_PAIR = 5
NOISE_EXPONENT = 0.75
SUBSAMPLING_THRESHOLD = 1e-3
INITIAL_LEARNING_RATE = 0.025
FINAL_LEARNING_RATE = 1e-4

BLOCK_SIZE = 16
NEGATIVES_PER_BLOCK = 16
MAX_BLOCKS_PER_STEP = 32
# Summed gradients diverge if one word occurs too often in a step, as in a small vocabulary.
MAX_EXPECTED_OCCURRENCES_PER_STEP = 4

_CONTEXT_SIZE = BLOCK_SIZE + 2 * WINDOW_SIZE
_CENTRES = slice(WINDOW_SIZE, WINDOW_SIZE + BLOCK_SIZE)


def train_skip_gram(
    sentences: Iterable[Sequence[str]], width: int, seed: int = 0
) -> tuple[dict[str, int], Tensor]:
    """Train one vector for each distinct word, without using the global random state.

    Args:
        sentences: Tokenised posts, with at least one token in all. No window crosses two posts.
        width: The dimension of a vector.
        seed: The seed for initialisation and sampling.

    Returns:
        Each word's row index, and the input vectors [word_count, width].
    """
    word_indices: dict[str, int] = {}
    encoded = [
        [word_indices.setdefault(word, len(word_indices)) for word in sentence]
        for sentence in sentences
    ]
    token_ids = torch.tensor([index for sentence in encoded for index in sentence])
    sentence_ids = torch.repeat_interleave(torch.tensor(list(map(len, encoded))))

    counts = token_ids.bincount().double()
    ratios = SUBSAMPLING_THRESHOLD * len(token_ids) / counts
    keep_probabilities = (ratios.sqrt() + ratios).clamp(max=1)
    noise_weights = counts**NOISE_EXPONENT
    noise_cdf = noise_weights.cumsum(0)
    blocks_per_step = _compute_blocks_per_step(counts * keep_probabilities, noise_weights)

    generator = torch.Generator().manual_seed(seed)
    inputs = (torch.rand(len(counts), width, generator=generator) * 2 - 1) / width
    outputs = torch.zeros_like(inputs)
    rates = torch.linspace(INITIAL_LEARNING_RATE, FINAL_LEARNING_RATE, EPOCH_COUNT + 1).tolist()
    for epoch in range(EPOCH_COUNT):
        kept = torch.rand(len(token_ids), generator=generator) < keep_probabilities[token_ids]
        token_blocks = _split_into_blocks(token_ids[kept], padding=0)
        sentence_blocks = _split_into_blocks(sentence_ids[kept], padding=-1)
        steps = torch.randperm(len(token_blocks), generator=generator).split(blocks_per_step)
        step_rates = torch.linspace(rates[epoch], rates[epoch + 1], len(steps)).tolist()
        for blocks, rate in zip(steps, step_rates, strict=True):
            windows = torch.randint(WINDOW_SIZE, (len(blocks), BLOCK_SIZE), generator=generator) + 1
            draws = torch.rand(
                len(blocks), NEGATIVES_PER_BLOCK, generator=generator, dtype=torch.float64
            )
            negative_ids = torch.searchsorted(noise_cdf, draws * noise_cdf[-1])
            pair_mask = _compute_pair_mask(sentence_blocks[blocks], windows)
            _update_vectors(inputs, outputs, token_blocks[blocks], negative_ids, pair_mask, rate)
    return word_indices, inputs


def _compute_blocks_per_step(token_weights: Tensor, noise_weights: Tensor) -> int:
    """Limit the step by the highest probability of a word, as a token or as a negative sample."""
    probability = max(float(each.max() / each.sum()) for each in (token_weights, noise_weights))
    block_count = int(MAX_EXPECTED_OCCURRENCES_PER_STEP / (probability * BLOCK_SIZE))
    return min(max(block_count, 1), MAX_BLOCKS_PER_STEP)


def _split_into_blocks(values: Tensor, padding: int) -> Tensor:
    """Return [block_count, _CONTEXT_SIZE]: each block, with WINDOW_SIZE values on either side."""
    remainder = BLOCK_SIZE - len(values) % BLOCK_SIZE
    padded = pad(values, (WINDOW_SIZE, remainder + WINDOW_SIZE), value=padding)
    return padded.unfold(0, _CONTEXT_SIZE, BLOCK_SIZE)


def _compute_pair_mask(sentence_ids: Tensor, window_sizes: Tensor) -> Tensor:
    """Return [block_count, BLOCK_SIZE, _CONTEXT_SIZE], true for each (centre, context) pair."""
    positions = torch.arange(_CONTEXT_SIZE)
    distances = (positions[_CENTRES, None] - positions).abs()
    centre_sentence_ids = sentence_ids[:, _CENTRES, None]
    in_sentence = (centre_sentence_ids == sentence_ids[:, None]) & (centre_sentence_ids >= 0)
    return in_sentence & (distances > 0) & (distances <= window_sizes[..., None])


def _update_vectors(
    inputs: Tensor,
    outputs: Tensor,
    token_ids: Tensor,
    negative_ids: Tensor,
    pair_mask: Tensor,
    learning_rate: float,
) -> None:
    """Take one SGD step in place on -log sigmoid(u.v) - sum of log sigmoid(-u.n), over all pairs.

    The gradient is written out because autograd's would be dense over the whole vocabulary.
    """
    centre_ids = token_ids[:, _CENTRES]
    target_ids = torch.cat([token_ids, negative_ids], dim=1)
    centres, targets = embedding(centre_ids, inputs), embedding(target_ids, outputs)
    errors = torch.bmm(centres, targets.mT).sigmoid_()
    pair_weights = pair_mask * learning_rate
    negative_weights = pair_weights.sum(2, keepdim=True) * NEGATIVES_PER_PAIR / NEGATIVES_PER_BLOCK
    errors[..., :_CONTEXT_SIZE].sub_(1).mul_(pair_weights)
    errors[..., _CONTEXT_SIZE:].mul_(negative_weights)
    errors.neg_()
    inputs.index_add_(0, centre_ids.flatten(), torch.bmm(errors, targets).flatten(0, 1))
    outputs.index_add_(0, target_ids.flatten(), torch.bmm(errors.mT, centres).flatten(0, 1))
