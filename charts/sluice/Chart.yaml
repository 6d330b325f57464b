apiVersion: v2
name: sluice
description: A quota governor for LLM traffic that runs inside Envoy or Istio
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [envoy, istio, llm, rate-limiting]
annotations:
  licenses: Apache-2.0
