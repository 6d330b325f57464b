# A tour of the policy file. `sluice check sluice.example.yaml` validates it, and `sluice schema` lists every field.
#
# Two lines are enough to start with. They serve every OpenAI model and learn the limits from OpenAI's replies:
#
#   identity: none
#   providers: {openai: {keys: [OPENAI_API_KEY]}}

# How callers are recognised, tried in order: api_key (the default), header, jwt, principal, none.
identity: [api_key, principal]

# A call that fails at one target moves on to the next. This is the default.
failover: true

providers:
  openai:
    kind: openai                      # decides the URL, the key's header, what counts and when a day ends
    accounts:                         # whatever the provider meters: an organisation, project or workspace
      prod:
        keys: [OPENAI_PROD_KEY]       # names of environment variables, never the keys themselves
        limits: {concurrency: 200}    # for all of the account's models together
        models:                       # for each model alone; `{}` lists one whose limits are unknown
          gpt-4o-mini: {rpm: 5000, tpm: 2M}
          text-embedding-3-small: {rpm: 3000, tpm: 1M}
      research:
        keys: [OPENAI_RESEARCH_KEY]
        models:
          gpt-4o-mini: {rpm: 500, rpd: 10k, tpm: 200k, tpd: 2M}
    prices:                           # US dollars for a million tokens; only usd_* limits need them
      text-embedding-3-small: {input: 0.02}

  azure-eu:
    kind: azure
    accounts:
      sweden:
        url: https://example-eu.openai.azure.com
        region: eu                    # matched against a tenant's `regions`
        scope: {subscription: main}   # your own labels
        keys: [AZURE_EU_KEY]          # `credential: envoy` leaves the key to another Envoy filter
        models:
          chat-eu:
            base_model: gpt-4o-mini   # what the deployment runs, so that its tokens are counted right
            tpm: 450k
            windows: [{requests: 450, per: 10s}]   # a limit over any other length of time

  anthropic:
    kind: anthropic
    accounts:
      main:
        keys: [ANTHROPIC_KEY]
        models:                       # all models that match a pattern share its limits
          "claude-sonnet-*": {rpm: 1200, input_tpm: 800k, output_tpm: 250k}

  local:
    kind: openai-compatible
    url: http://127.0.0.1:8000/v1     # as you would give it to an SDK
    # cluster: vllm                   # use a cluster that your Envoy already has
    accounts:
      gpu:
        models:
          llama-3.3-70b: {concurrency: 16, context: 32768, max_output: 4096}

# Names for a request's "model" that stand for several targets. The models above can be asked for directly too.
profiles:
  fast-chat:
    targets:                          # provider/model; the one with the best score gets the call
      - azure-eu/chat-eu
      - {target: openai/gpt-4o-mini, account: prod, tier: 2}   # gets the overflow of tier 1, with no wait
    fallback:                         # when the targets are out of quota or failing
      - target: local/llama-3.3-70b
        changes: [quality, context]   # only classes that accept both fall back to it

# interactive (the default), agent, batch, evaluation and background exist without being listed.
# The header `x-sluice-class` can move a request to a class of lower priority, never of higher.
classes:
  interactive: {priority: 1, max_wait: 300ms, accepts: [quality, context]}

organization:
  limits: {tpd: 500M}

tenants:
  search:
    share: 30%                        # of each provider limit; others borrow it while search is idle
    limits: {tpd: 50M}                # holds for borrowed quota too
    teams:
      web:
        share: 50%                    # of search's share
        limits: {rpm: 600}
        api_keys:
          prod:                       # `sluice key new prod` prints this entry
            sha256: a301ed3f2e9c4b7f8d5a6c01b94e72d3f60c85a1e7b24d9c3f8a05e61d7c42b9
            limits: {concurrency: 50}
  indexer:
    match: {principal: "spiffe://cluster.local/ns/indexer/*"}   # `claims` and `header` match likewise
    class: batch                      # its teams and keys inherit this
    profiles: [text-embedding-3-small]                          # the only profiles and models that it may use
    limits: {usd_per_month: 2000}
  clinic:
    match: {principal: "spiffe://cluster.local/ns/clinic/*"}
    regions: [eu]                     # never any other target, not even as a fallback

# One count for many Envoys. Without this, each Envoy counts alone, and `sluice up` runs a sidecar of its own.
sidecar:
  address: 127.0.0.1:7420
  token_env: SLUICE_SIDECAR_TOKEN
  admin_address: 127.0.0.1:7421       # the dashboard, the admin API and metrics
  admin_token_env: SLUICE_ADMIN_TOKEN
