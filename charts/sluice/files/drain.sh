#!/usr/bin/env bash
# usage: drain.sh ADMIN_PORT STAT_PREFIX SECONDS
# Envoy exits at once on SIGTERM, so this runs first. It ends when no request runs, but not before SECONDS have
# passed, in which callers learn that the pod is going. Envoy's image has bash and no HTTP client.

admin() {
    exec 3<>"/dev/tcp/127.0.0.1/$port" || return
    printf '%s HTTP/1.1\r\nhost: admin\r\ncontent-length: 0\r\nconnection: close\r\n\r\n' "$1" >&3
    cat <&3
}

port=$1
# From now on Envoy closes each connection after its next reply.
admin "POST /healthcheck/fail" >/dev/null
sleep "$3"
while admin "GET /stats?filter=^http.$2.downstream_rq_active" | grep -q 'active: [1-9]'; do
    sleep 1
done
