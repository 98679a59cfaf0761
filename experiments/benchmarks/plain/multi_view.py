"""GMVCN and RPf-GCN, with `GCNConv` and `Conv2d`."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import GCNConv, global_max_pool
from torch_geometric.utils import dropout_edge

from experiments.benchmarks.plain.base import PlainModel, PostEncoder


class View(nn.Module):
    def __init__(self, in_features: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.first = GCNConv(in_features, hidden)
        self.second = GCNConv(hidden, hidden)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.second(self.dropout(self.first(x, edges).relu()), edges).relu()


class PlainGMVCN(PlainModel):
    """The paper's own form: two views, and filters one post long. `x` is dense or sparse."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        hidden: int,
        filters: int,
        dropout: float,
        dropedge: float,
    ) -> None:
        super().__init__()
        self.top_down = View(in_features, hidden, dropout)
        self.bottom_up = View(in_features, hidden, dropout)
        self.cnn = nn.Conv2d(2, filters, (1, hidden))
        self.classifier = nn.Linear(filters, num_classes)
        self.dropedge = dropedge

    def forward(self, batch: Batch) -> Tensor:
        x = self.encode(batch.x)
        edges, _ = dropout_edge(batch.edge_index, self.dropedge, training=self.training)
        views = torch.stack([self.top_down(x, edges), self.bottom_up(x, edges.flip(0))])
        feature_map = self.cnn(views).relu().squeeze(2).T  # [posts, filters]
        return self.classifier(global_max_pool(feature_map, batch.batch))

    def encode(self, x: Tensor) -> Tensor:
        return x


class PlainRPfGCN(PlainGMVCN):
    def __init__(
        self,
        vectors: Tensor,
        num_classes: int,
        lstm_hidden: int,
        hidden: int,
        filters: int,
        dropout: float,
        dropedge: float,
    ) -> None:
        super().__init__(2 * lstm_hidden, num_classes, hidden, filters, dropout, dropedge)
        words = nn.Embedding.from_pretrained(vectors)
        self.encoder = PostEncoder(words, lstm_hidden, nn.LSTM)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)
