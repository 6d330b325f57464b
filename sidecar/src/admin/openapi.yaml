openapi: 3.1.0
info:
  title: Sluice admin API
  version: "1"
  description: >-
    Times are milliseconds since the Unix epoch. A scope is named by its key, such as `tenant/search`,
    `team/search/web`, `key/search/web/prod`, `account/openai/prod` or `model/openai/prod/gpt-4o`.
    `x-roles` lists who may call an operation; a partner sees and changes only its own tenant.
security: [{token: []}]

paths:
  /api/v1/status:
    get:
      operationId: status
      summary: The limits, queues, cooldowns and rollouts of this moment
      x-roles: &read [operator, viewer, partner]
      responses:
        "200": {description: The status, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: &problem {$ref: "#/components/responses/Problem"}
  /api/v1/scopes:
    get:
      operationId: scopes
      summary: Every scope, with what was changed at run time
      x-roles: *read
      parameters:
        - {name: prefix, in: query, description: Only keys that start so, schema: &strings {type: array, items: {type: string}}}
      responses:
        "200": {description: By key, content: {application/json: {schema: {$ref: "#/components/schemas/Scopes"}}}}
        default: *problem
  /api/v1/usage:
    get:
      operationId: usage
      summary: Requests, tokens and spend, summed over any labels
      x-roles: *read
      parameters:
        - &from {name: from, in: query, description: "A UTC day, an RFC 3339 time or milliseconds", schema: &string {type: string}}
        - &to {name: to, in: query, description: The end is not included. By default now, schema: *string}
        - &last {name: last, in: query, description: "In place of `from`, like 15m or 7d", schema: {type: string, default: 1h}}
        - &step
          name: step
          in: query
          description: The range is widened to whole steps. `live` is 5 s and reaches back 5 minutes, `minute` 2 days, the others 35 days.
          schema: {enum: [live, minute, hour, day]}
        - {name: by, in: query, description: "`time` and the names of labels, with commas between", schema: *string}
        - name: labels
          in: query
          description: Keeps the rows with this value. A label may be repeated. A partner has the labels up to `shadow`.
          schema:
            type: object
            propertyNames:
              enum: [tenant, team, key_id, class, profile, decision, shadow, provider, account, model, standing, limiter, scope, cause]
            additionalProperties: *string
        - {name: format, in: query, schema: {enum: [json, csv], default: json}}
      responses:
        "200":
          description: At most 100,000 rows
          content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}, text/csv: {schema: *string}}
        default: *problem
  /api/v1/pressure:
    get:
      operationId: pressure
      summary: How full each provider limit was, and how much of it was stranded
      x-roles: &inspect [operator, viewer]
      parameters: [*from, *to, *last, *step, {name: by, in: query, schema: {enum: [time]}}, {name: scope, in: query, schema: *strings}]
      responses:
        "200": {description: Idle limits are left out, content: {application/json: {schema: {$ref: "#/components/schemas/Pressure"}}}}
        default: *problem
  /api/v1/refusals:
    get:
      operationId: refusals
      summary: Why requests were refused
      x-roles: *read
      parameters:
        - {name: trace_id, in: query, schema: *string}
        - {name: tenant, in: query, description: "Among the latest 5,000 refusals", schema: *string}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses:
        "200": {description: Newest first, content: {application/json: {schema: {$ref: "#/components/schemas/Refusals"}}}}
        default: *problem
  /api/v1/audit:
    get:
      operationId: audit
      summary: Who changed what. A partner sees its own changes
      x-roles: *read
      parameters: [*limit, {name: before, in: query, description: The `next` of the last page, schema: &integer {type: integer}}]
      responses:
        "200": {description: Newest first, content: {application/json: {schema: {$ref: "#/components/schemas/Audit"}}}}
        default: *problem
  /metrics:
    get:
      operationId: metrics
      summary: The fleet's metrics for Prometheus. A standby answers too
      x-roles: *inspect
      responses: {"200": {description: The metrics, content: {text/plain: {schema: *string}}}, default: *problem}

  /api/v1/pause:
    post:
      operationId: pause
      summary: Refuse a caller's requests, or send none to a provider's scope
      x-roles: &manage [operator, partner]
      requestBody: &subject {$ref: "#/components/requestBodies/Subject"}
      responses: &changed {"200": {$ref: "#/components/responses/Changed"}, default: {$ref: "#/components/responses/Problem"}}
  /api/v1/resume:
    post: {operationId: resume, summary: End a pause. A partner cannot end an operator's, x-roles: *manage, requestBody: *subject, responses: *changed}
  /api/v1/limits/set:
    post:
      operationId: setLimits
      summary: Replace the limits that are given. A partner sets rpd, tpd and usd_per_day, up to its tenant's
      x-roles: *manage
      requestBody: &withLimits {$ref: "#/components/requestBodies/WithLimits"}
      responses: *changed
  /api/v1/limits/reset:
    post:
      operationId: resetLimits
      summary: Go back to the policy's limits, for `names` or for all
      x-roles: *manage
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [scope], properties: {scope: *string, names: *strings}}}}
      responses: *changed
  /api/v1/teams/create:
    post: {operationId: createTeam, summary: Make team/TENANT/TEAM, x-roles: *manage, requestBody: *withLimits, responses: *changed}
  /api/v1/teams/delete:
    post: {operationId: deleteTeam, summary: Remove a team that was made here and has no keys, x-roles: *manage, requestBody: *subject, responses: *changed}
  /api/v1/keys/create:
    post: {operationId: createKey, summary: Make key/TENANT/KEY or key/TENANT/TEAM/KEY, x-roles: *manage, requestBody: *withLimits, responses: *changed}
  /api/v1/keys/rotate:
    post:
      operationId: rotateKey
      summary: Give a key a new secret. With `keep_old` the present one goes on working beside it
      x-roles: *manage
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [scope], properties: {scope: *string, keep_old: &boolean {type: boolean}}}}}
      responses: *changed
  /api/v1/keys/revoke:
    post:
      operationId: revokeKey
      summary: End a key's secrets, or with `only_old` the one that a rotation kept
      x-roles: *manage
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [scope], properties: {scope: *string, only_old: *boolean}}}}
      responses: *changed
  /api/v1/keys/reset:
    post: {operationId: resetKey, summary: Put the policy's digest of a key back in force, x-roles: &operate [operator], requestBody: *subject, responses: *changed}
  /api/v1/cooldowns/lift:
    post: {operationId: liftCooldown, summary: End the cooldowns and key benches of an account or model, x-roles: *operate, requestBody: *subject, responses: *changed}
  /api/v1/rollouts/steer:
    post:
      operationId: steerRollout
      summary: Pause, resume or roll back a profile's rollout
      x-roles: *operate
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [profile, action], properties: {profile: *string, action: {enum: [pause, resume, rollback]}}}
      responses: *changed
  /api/v1/tokens:
    get:
      operationId: tokens
      summary: The tokens of partners and viewers
      x-roles: *operate
      responses:
        "200": {description: By name, content: {application/json: {schema: {$ref: "#/components/schemas/Tokens"}}}}
        default: *problem
  /api/v1/tokens/create:
    post:
      operationId: createToken
      summary: Make a token for a viewer, or for the partner of a tenant
      x-roles: *operate
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [name, role], properties: {name: *string, role: {enum: [partner, viewer]}, tenant: *string}}
      responses: *changed
  /api/v1/tokens/revoke:
    post:
      operationId: revokeToken
      summary: End a token
      x-roles: *operate
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [name], properties: {name: *string}}}}}
      responses: *changed

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  requestBodies:
    Subject:
      required: true
      content:
        application/json:
          schema: {type: object, required: [scope], properties: {scope: *string, reason: {type: string, description: For the audit log}}}
    WithLimits:
      required: true
      content:
        application/json:
          schema: {type: object, required: [scope], properties: {scope: *string, limits: {$ref: "#/components/schemas/Limits"}}}

  responses:
    Changed:
      description: The change is in force, and reaches every proxy with its next report
      content:
        application/json:
          schema:
            type: object
            required: [subject, durable, secret]
            properties:
              subject: *string
              durable: {type: boolean, description: "If not, the store is down, and the change is lost should the sidecar stop first"}
              secret: {type: [string, "null"], description: A new key or token. It is shown only here}
    Problem:
      description: 400 bad input, 401 no valid token, 403 not for this token, 404, 409, 413 above 64 KiB, 503 on a standby
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: object, required: [message], properties: {message: *string}}}}

  schemas:
    Limits:
      description: As in the policy, so `"2M"` is an amount too
      type: object
      additionalProperties: false
      properties:
        rpm: &amount {type: [number, string]}
        rpd: *amount
        tpm: *amount
        tpd: *amount
        input_tpm: *amount
        output_tpm: *amount
        concurrency: *amount
        usd_per_day: *amount
        usd_per_month: *amount
        max_stream_duration: *string
        windows: {type: array, items: {type: object, required: [per]}}
        day: *string
    Status:
      type: object
      required: [now, actor, shadow, sidecar, proxies, scopes, queues, rollouts]
      additionalProperties: false
      properties:
        now: *integer
        actor: {type: object, properties: {role: {enum: [operator, viewer, partner]}, name: *string, tenant: &name {type: [string, "null"]}}}
        shadow: {type: boolean, description: The policy is in shadow mode}
        sidecar:
          type: [object, "null"]
          properties: {active: *boolean, epoch: &maybeInteger {type: [integer, "null"]}, standbys: *integer, store: *string, store_error: *name, stored_at: *maybeInteger}
        proxies:
          type: array
          items: {type: object, properties: {id: *string, policy: *string, heard_at: *integer, silent: *boolean}}
        scopes: {type: array, items: {$ref: "#/components/schemas/ScopeStatus"}}
        queues:
          type: array
          items: {type: object, properties: {tenant: *string, class: *string, profile: *string, waiting: *integer, longest_wait_ms: *integer}}
        rollouts:
          type: array
          items:
            type: object
            properties:
              profile: *string
              to: *string
              state: {enum: [running, paused, rolled_back, complete]}
              part: &number {type: number}
              goal: *number
              reason: *name
              changed_at: *integer
    ScopeStatus:
      type: object
      required: [key, level, paused, contended, cooldown, benched_keys, limits]
      properties:
        key: *string
        level: {enum: [organization, tenant, team, key, user, class, profile, model, account]}
        labels: {type: object, additionalProperties: *string}
        paused: *boolean
        contended: {type: boolean, description: Requests are waiting for it or were just refused for it}
        cooldown: {type: [object, "null"], properties: {cause: *string, since: *integer, until: *integer}}
        benched_keys: {type: array, items: {type: object, properties: {name: *string, until: *integer}}}
        limits:
          type: array
          items:
            type: object
            properties:
              name: *string
              meter: {enum: [requests, tokens, input_tokens, output_tokens, usd, concurrency], description: USD are in billionths}
              window_ms: *integer
              configured: *maybeInteger
              limit: {type: integer, description: What holds now after learning and ramps}
              used: *integer
              held: {type: integer, description: For requests in flight}
    Scopes:
      type: object
      required: [scopes]
      properties:
        scopes:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              key: *string
              origin: {enum: [policy, api, gone], description: "`gone` has left the policy, and its changes have no effect"}
              paused_by: {enum: [operator, partner, null]}
              limits: {$ref: "#/components/schemas/Limits"}
              changed_limits: *strings
              secrets: {type: [integer, "null"], description: How many secrets open a key that was changed here}
    Usage:
      type: object
      required: &stretch [from, to, step_ms, rows]
      properties:
        from: *integer
        to: *integer
        step_ms: *integer
        rows:
          type: array
          items:
            type: object
            additionalProperties: {type: [string, "null"], description: The labels in `by`}
            properties:
              time: *integer
              last_at: {type: integer, description: The start of the last step with traffic}
              requests: {type: integer, description: A request that failed over counts once}
              decisions: {type: object, additionalProperties: *integer}
              provider_rate_limited: {type: integer, description: Attempts that a provider refused for a limit}
              input_tokens: {type: integer, description: With cache reads and writes}
              output_tokens: *integer
              cache_read_tokens: *integer
              cache_write_tokens: *integer
              exempt_tokens: {type: integer, description: Cache reads that the provider did not count against its limits}
              nano_usd: *integer
              judged_input_tokens: {type: integer, description: The input of the requests whose estimate can be judged}
              input_error_tokens: {type: integer, description: The sum of how far off each of those estimates was}
              estimated_input_tokens: *integer
              estimated_output_tokens: *integer
              wait_ms: *integer
              retry_afters: {type: integer, description: How many stated a time to retry after}
              retry_after_ms: {type: integer, description: The sum of those times}
    Pressure:
      type: object
      required: *stretch
      properties:
        from: *integer
        to: *integer
        step_ms: *integer
        rows:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              time: *integer
              scope: *string
              limit: *name
              active_ms: {type: integer, description: "How long it was in use, wanted or cooling"}
              contended_ms: {type: integer, description: How long requests waited or were refused while this limit was the tightest}
              cooling_ms: *integer
              mean_use: {type: number, description: The part in use over `active_ms`}
              peak_use: *number
              mean_stranded: {type: number, description: "What was free over `contended_ms`, in the limit's unit"}
              stranded_part: {type: number, description: The same as a part of the limit}
    Refusals:
      type: object
      required: [refusals]
      properties:
        refusals:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              at: *integer
              trace_id: *string
              message: *string
              labels: {type: object, additionalProperties: {type: [string, boolean, "null"]}}
              retry_after: {type: [integer, "null"], description: In milliseconds}
              waited: {type: integer, description: In milliseconds}
              estimated_input_tokens: *integer
              estimated_output_tokens: *integer
              fallback_allowed: *boolean
    Audit:
      type: object
      required: [entries, next]
      properties:
        next: *maybeInteger
        entries:
          type: array
          items:
            type: object
            additionalProperties: false
            properties: {id: *integer, at: *integer, actor: *string, action: *string, subject: *string, detail: {type: object}}
    Tokens:
      type: object
      required: [tokens]
      properties:
        tokens:
          type: array
          items:
            type: object
            additionalProperties: false
            properties: {name: *string, role: {enum: [partner, viewer]}, tenant: *name, created_at: *integer}
