# Tasks for a model: warpwright batch THIS_FILE --model ... --out DIR
# With --model external, start it on the GPU; docs/models.md says how to answer elsewhere.
# Three requests outside the built-in vocabulary.
- name: gated_delta_rule
  request: >-
    The forward pass of the gated delta rule (Gated DeltaNet) in its chunked form, bf16, batch 4,
    16 heads, 2048 tokens, key and value size 128, with L2-normalised keys, a log-decay and a beta
    for each token and head.
- name: grouped_gemm
  request: >-
    A mixture-of-experts grouped GEMM in bf16: 16384 tokens already sorted by expert, 32 experts with
    uneven loads given as offsets, each with a 2048 x 1024 weight.
- name: paged_decode
  language: cuda
  request: >-
    One decoding step of attention over a paged KV cache in bf16: 32 sequences of different lengths up
    to 4096, pages of 16 tokens found through a block table, 32 query heads, 8 KV heads, head size 128.
# The suite tasks that the built-in rules leave furthest from the floor, at their first shapes.
- task: suite/int4_linear.py
- task: suite/window_softcap_attention.py
- task: suite/nearest_centroid.py
