# The policy of docker-compose.yml. After a change: docker compose up --force-recreate render envoy

# Whoever can reach the port may call. Before you publish it beyond loopback, replace this with `tenants` and keys.
identity: none

providers:
  # compose/provider.yaml enforces the same limits.
  simulated:
    kind: openai
    url: http://provider:8000/v1
    accounts:
      small:
        keys: [SIMULATED_SMALL_KEY]
        models:
          gpt-4o-mini: {rpm: 120, tpm: 40k}
      large:
        keys: [SIMULATED_LARGE_KEY]
        models:
          gpt-4o-mini: {rpm: 600, tpm: 200k}

sidecar:
  address: sidecar:7420
  token_env: SLUICE_SIDECAR_TOKEN
  admin_token_env: SLUICE_ADMIN_TOKEN
