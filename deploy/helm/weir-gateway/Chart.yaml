apiVersion: v2
name: weir-gateway
description: A rate limiter on Redis, as a reverse proxy, for forward-auth, or as Envoy's rate limit service
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep in preStop, since the image has no shell.
kubeVersion: ">=1.30.0-0"
keywords: [rate-limit, redis, envoy, llm]
