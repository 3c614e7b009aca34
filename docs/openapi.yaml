openapi: 3.1.0
info:
  title: tidegate serve
  version: "1"
  description: Rate limit decisions over HTTP. docs/server.md has the configuration and the limits.
servers:
  - url: http://127.0.0.1:8429
paths:
  /v1/acquire:
    post:
      operationId: acquire
      summary: Take units if they fit now
      description: Never waits. If `delay` is above 0, sleep that long before starting the work.
      security: [{}, {token: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - {$ref: "#/components/schemas/Item"}
                - type: object
                  description: All are charged, or none. No rule may have a cap.
                  additionalProperties: false
                  required: [items]
                  properties:
                    items: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Item"}}
            example: {items: [{rule: api, key: customer-7, cost: 5}]}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/renew:
    post:
      operationId: renew
      summary: Keep a permit from lapsing
      description: Call it every third of `permit_ttl`. A permit that had lapsed counts again.
      security: [{}, {token: []}]
      requestBody: {$ref: "#/components/requestBodies/Permit"}
      responses:
        "200": {$ref: "#/components/responses/Permit"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/release:
    post:
      operationId: release
      summary: Free a permit
      description: Releasing twice or late frees nobody else's.
      security: [{}, {token: []}]
      requestBody: {$ref: "#/components/requestBodies/Permit"}
      responses:
        "200": {$ref: "#/components/responses/Permit"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/peek:
    post:
      operationId: peek
      summary: Say whether acquire would allow this, and take nothing
      description: &everywhere >-
        With `id` in place of `key`, or with no `rule` on a server that has several, it needs the
        token, covers every named rule of the store, and answers with a Client.
      security: [{}, {token: []}]
      requestBody: {$ref: "#/components/requestBodies/Cost"}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/reset:
    post:
      operationId: reset
      summary: Make the key as new
      description: *everywhere
      security: [{token: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                rule: {$ref: "#/components/schemas/Rule"}
                key: {$ref: "#/components/schemas/Key"}
                cost: {type: integer, format: int64, minimum: 0, description: Not used.}
            example: {rule: api, key: customer-7}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/adjust:
    post:
      operationId: adjust
      summary: Settle a cost that was known only afterwards
      security: [{token: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [cost]
              properties:
                rule: {$ref: "#/components/schemas/Rule"}
                key: {$ref: "#/components/schemas/Key"}
                cost:
                  type: integer
                  format: int64
                  description: More units to charge, or negative for a refund.
                charged_at:
                  type: number
                  format: double
                  minimum: 0
                  description: From the result being corrected. A window limit refunds that window.
            example: {rule: api, key: customer-7, cost: -3}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pause:
    post:
      operationId: pause
      summary: Let nothing through for a while
      description: The rule must have a bucket, gcra, a rolling window or a ban.
      security: [{token: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [duration]
              properties:
                rule: {$ref: "#/components/schemas/Rule"}
                key: {$ref: "#/components/schemas/Key"}
                cost: {type: integer, format: int64, minimum: 0, description: Not used.}
                duration: {type: number, format: double, minimum: 0, description: Seconds.}
            example: {rule: api, key: customer-7, duration: 20}
      responses:
        "200": {$ref: "#/components/responses/Result"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/top:
    post:
      operationId: top
      summary: Who was denied in the last hour
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/List"}
      responses:
        "200": {$ref: "#/components/responses/List"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/rules:
    post:
      operationId: rules
      summary: The named rules that use the store
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/List"}
      responses:
        "200": {$ref: "#/components/responses/List"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/blocks:
    post:
      operationId: blocks
      summary: What is blocked
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/List"}
      responses:
        "200": {$ref: "#/components/responses/List"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/block:
    post:
      operationId: block
      summary: Shut out an address or a range, or a key under one rule
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/Block"}
      responses:
        "200": {$ref: "#/components/responses/Block"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/unblock:
    post:
      operationId: unblock
      summary: Lift a block
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/Unblock"}
      responses:
        "200": {$ref: "#/components/responses/Block"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/override:
    post:
      operationId: override
      summary: Give a key another rule for a time
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/Override"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/remove_override:
    post:
      operationId: remove_override
      summary: End an override
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/RemoveOverride"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/overrides:
    post:
      operationId: overrides
      summary: Which keys have an override
      security: [{token: []}]
      requestBody: {$ref: "#/components/requestBodies/List"}
      responses:
        "200": {$ref: "#/components/responses/List"}
        default: {$ref: "#/components/responses/Problem"}
  /check:
    get:
      operationId: check
      summary: Decide a request that a proxy has received
      description: Takes any method. Envoy appends the original path in place of these headers.
      parameters:
        - {name: X-Forwarded-For, in: header, schema: {type: string}, example: 203.0.113.7}
        - {name: X-Forwarded-Method, in: header, schema: {type: string}, example: POST}
        - {name: X-Forwarded-Host, in: header, schema: {type: string}, example: example.com}
        - {name: X-Forwarded-Uri, in: header, schema: {type: string}, example: /login}
      responses:
        "200":
          description: Allowed, after any hold. The body is empty.
        "400":
          description: The request gives a rule's key more than one value.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "403":
          description: Blocked, or denied with `proxy` set to nginx, or a browser's own request.
          headers:
            Tidegate-Problem:
              description: The body that a 429 would have had.
              schema: {type: string}
        "429":
          description: Denied.
          headers:
            Retry-After:
              description: Whole seconds. Absent if the request can never fit.
              schema: {type: integer}
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        default: {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: metrics
      summary: Figures for Prometheus
      responses:
        "200":
          description: The text format, version 0.0.4.
          content:
            text/plain:
              schema: {type: string}
  /healthz:
    get:
      operationId: health
      summary: Readiness
      responses:
        "200": {description: Serving. An outage of the store does not change this.}
        "503": {description: Stopping.}
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: All of /v1/ needs it, unless the server listens on loopback or a Unix socket.
  requestBodies:
    Cost:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Item"}
          example: {rule: api, key: customer-7, cost: 5}
    Permit:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [permit]
            properties:
              rule: {$ref: "#/components/schemas/Rule"}
              key: {$ref: "#/components/schemas/Key"}
              permit: {$ref: "#/components/schemas/Permit"}
          example: {rule: jobs, key: customer-7, permit: 5f0c2e7d9a41b386}
    List:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              rule: {type: string, description: Only under this rule.}
          example: {}
    Block:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [duration]
            properties:
              <<: &target
                key: {type: string, description: "An address or a range, or with `rule`, a key."}
                id: {type: string, description: "In place of a key, from top."}
                rule: {type: string}
              duration: &duration {oneOf: [{type: number, description: Seconds.}, {const: forever}]}
          example: {key: 198.51.100.0/24, duration: 3600}
    Unblock:
      required: true
      content:
        application/json:
          schema: {type: object, additionalProperties: false, properties: *target}
          example: {key: 198.51.100.0/24}
    Override:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [rule, limit, duration]
            properties:
              <<: *target
              limit: {type: string, description: Rule text.}
              duration: *duration
          example: {rule: api, key: customer-7, limit: 500/day, duration: 86400}
    RemoveOverride:
      required: true
      content:
        application/json:
          schema: {type: object, additionalProperties: false, required: [rule], properties: *target}
          example: {rule: api, key: customer-7}
  responses:
    Override:
      description: Done.
      content:
        application/json:
          schema:
            type: object
            required: [overridden, now, until]
            properties:
              overridden: {type: boolean}
              now: {type: number}
              until: {$ref: "#/components/schemas/Until"}
              key_is_known: &key_is_known
                type: boolean
                description: False if the key has used nothing under the rule lately, and may be misspelt.
    List:
      description: The list that was asked for.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/List"}
    Block:
      description: Done. After `unblock`, it says whether another range still covers the target.
      content:
        application/json:
          schema:
            type: object
            required: [blocked, now, until]
            properties:
              blocked: {type: boolean}
              key_is_known: *key_is_known
              now: {type: number}
              until: {$ref: "#/components/schemas/Until"}
    Permit:
      description: Done. After `renew`, it repeats the permit.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [degraded]
            properties:
              degraded: {type: boolean, description: Redis is out of reach.}
              permit: {$ref: "#/components/schemas/Permit"}
              permit_ttl: {type: number, format: double}
    Result:
      description: The result, whether allowed or not.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Result"}
    Problem:
      description: >-
        No decision was made. 400 bad input, 401 wrong token, 403 no token configured or a web page,
        404 no such rule or block, or nothing to reset, 413 or 431 too large, 415 not JSON, 503 the store failed.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
  schemas:
    Rule:
      type: string
      description: A rule's name. Required if the server has several.
    Key:
      type: string
      description: Up to 64 KiB. Required unless the rule's key is global.
    Item:
      type: object
      additionalProperties: false
      properties:
        rule: {$ref: "#/components/schemas/Rule"}
        key: {$ref: "#/components/schemas/Key"}
        cost: {type: integer, format: int64, minimum: 0, default: 1}
    Permit:
      type: string
      pattern: "^[0-9a-f]{16}$"
      description: A place under a rule's cap. An allowed acquire gives it.
    Result:
      type: object
      additionalProperties: false
      required:
        [allowed, limit, remaining, retry_after, reset_after, delay, charged_at, degraded, banned,
         blocked, shadow_denied]
      properties:
        allowed: {type: boolean}
        limit: {type: integer, format: int64, description: The count of the tightest limit.}
        remaining: {type: integer, format: int64, description: Requests of cost 1 that fit now.}
        retry_after:
          type: [number, "null"]
          format: double
          description: Seconds until a denied request fits. 0 if allowed, and null for never.
        reset_after:
          type: [number, "null"]
          format: double
          description: Seconds until the whole allowance is back.
        delay: {type: number, format: double, description: Seconds to wait before the work.}
        charged_at: {type: number, format: double, description: "Unix seconds, for adjust."}
        degraded: {type: boolean, description: The store was out of reach.}
        banned: {type: boolean, description: The key is under a ban.}
        blocked: {type: boolean, description: An operator has blocked the client.}
        permit: {$ref: "#/components/schemas/Permit"}
        permit_ttl: {type: number, format: double, description: Seconds until the permit lapses.}
        shadow_denied: {type: boolean, description: A shadow rule would have denied this.}
        status: {type: integer, description: "From acquire: the status to send your own client."}
        headers: {type: object, additionalProperties: {type: string}, description: And the headers.}
        body: {type: string, description: And the body of a denial.}
    Until:
      type: [number, "null"]
      description: Unix seconds, or null for never.
    Who:
      type: object
      required: [rule, client, shown_by, id]
      properties:
        rule: {type: [string, "null"], description: Null for a block on addresses.}
        client: {type: [string, "null"], description: Null if the key may be a secret.}
        shown_by: {enum: [address, label, key, id, list]}
        id: {type: [string, "null"]}
        until: {$ref: "#/components/schemas/Until"}
    List:
      type: object
      additionalProperties: false
      properties:
        now: {type: number}
        limited:
          type: array
          items:
            $ref: "#/components/schemas/Who"
            required: [denials, last_denied_at, until, limited, shadow]
        blocks:
          type: array
          items: {$ref: "#/components/schemas/Who", required: [blocked_at, until]}
        overrides:
          type: array
          items: {$ref: "#/components/schemas/Who", required: [limit, made_at, until]}
        rules:
          type: array
          items:
            type: object
            required: [rule, key, limit, has_more_texts, shadow, in_use_at, clients_denied, denials]
    Client:
      type: object
      required: [allowed, address_blocked, blocked_for, rules, incomplete]
      properties:
        rules:
          type: array
          description: Those that hold anything against the client, or did before a reset.
          items:
            type: object
            required: [rule, limit, allowed, remaining, retry_after, reset_after, banned, blocked, shadow]
        incomplete: {type: array, description: The rules that have too many texts to try them all.}
    Problem:
      type: object
      required: [title, status]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        violated-policies: {type: array, items: {type: string}}
