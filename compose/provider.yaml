# The simulated provider of docker-compose.yml. It answers 429 to the first request over a limit.
accounts:
  small:
    key: sk-small
    rules:
      limits: {rpm: 120, tpm: 40000}
  large:
    key: sk-large
    rules:
      limits: {rpm: 600, tpm: 200000}
