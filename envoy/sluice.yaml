# The policy inside envoy.yaml. In this folder:
#
#   sluice envoy > envoy.yaml         # after each change to this file
#   sluice module                     # writes sluice.wasm
#   OPENAI_API_KEY=... envoy -c envoy.yaml
#
# Callers then use the base URL http://127.0.0.1:8080/v1.

# Whoever can reach the port may call. Before you listen beyond loopback, replace this with `tenants` and their keys.
identity: none

providers:
  openai:
    keys: [OPENAI_API_KEY]
    models:
      gpt-4o-mini: {rpm: 500, tpm: 200k}
