"""Each model as a researcher would write it with stock PyTorch and PyG layers.

These are the benchmark's baseline and the tests' reference for gmv's fast paths, so they share no
code with `gmv.models`. Each takes the arguments of the corresponding gmv model.
"""

from experiments.benchmarks.plain.adversarial import PlainGACL
from experiments.benchmarks.plain.attention import (
    PlainClaHiGAT,
    PlainGMVBert,
    PlainHierarchicalTransformer,
    PlainPLAN,
)
from experiments.benchmarks.plain.base import PlainModel
from experiments.benchmarks.plain.bidirectional import PlainBiGCN, PlainEBGCN
from experiments.benchmarks.plain.multi_view import PlainGMVCN, PlainRPfGCN
from experiments.benchmarks.plain.ragcl import PlainRAGCL
from experiments.benchmarks.plain.recurrent import PlainBranchLSTM, PlainGCNRNN, PlainTDRvNN

PLAIN: dict[str, type[PlainModel]] = {
    "gmvcn": PlainGMVCN,
    "rpf_gcn": PlainRPfGCN,
    "bigcn": PlainBiGCN,
    "ebgcn": PlainEBGCN,
    "gacl": PlainGACL,
    "ragcl": PlainRAGCL,
    "td_rvnn": PlainTDRvNN,
    "branch_lstm": PlainBranchLSTM,
    "gcn_rnn": PlainGCNRNN,
    "clahi_gat": PlainClaHiGAT,
    "plan": PlainPLAN,
    "plan_small": PlainPLAN,
    "hier_transformer": PlainHierarchicalTransformer,
    "hier_transformer_small": PlainHierarchicalTransformer,
    "gmv_bert": PlainGMVBert,
}
