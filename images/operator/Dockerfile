# The operator, and the mover that it runs as Jobs. Build from the repository's root:
#   docker build -f images/operator/Dockerfile -t shardwright/operator .
ARG BASE=debian:trixie-slim

FROM $BASE AS dependencies
# The mover's pg_dump refuses a newer server, so this must be at least the shards' major version.
ARG PG_MAJOR=17
ARG DEBIAN_FRONTEND=noninteractive
# Debian carries one major version; the others come from the PostgreSQL project's repository.
RUN set -eux; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates python3 python3-venv; \
    if ! apt-get install --simulate "postgresql-client-$PG_MAJOR" >/dev/null 2>&1; then \
        apt-get install -y --no-install-recommends postgresql-common; \
        /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y; \
    fi; \
    apt-get install -y --no-install-recommends "postgresql-client-$PG_MAJOR"; \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb; \
    useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin shardwright
ENV PATH=/opt/shardwright/bin:/usr/lib/postgresql/$PG_MAJOR/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 PYTHONUNBUFFERED=1
COPY requirements.lock /opt/shardwright/
RUN python3 -m venv /opt/shardwright \
    && pip install --quiet --no-cache-dir --require-hashes -r /opt/shardwright/requirements.lock

FROM dependencies AS wheel
COPY requirements-build.lock /src/
RUN pip install --quiet --no-cache-dir --require-hashes -r /src/requirements-build.lock
COPY pyproject.toml LICENSE /src/
COPY operator /src/operator
# An empty README keeps edits to the real one from changing the image.
RUN cd /src && touch README.md && hatchling build --target wheel

FROM dependencies
LABEL org.opencontainers.image.title="Shardwright operator" org.opencontainers.image.licenses="Apache-2.0"
ENTRYPOINT ["shardwright"]
CMD ["operator"]
EXPOSE 8080
COPY --from=wheel /src/dist /opt/shardwright/dist
# pip byte-compiles what it installs, which a pod with a read-only root cannot do for itself.
RUN pip install --quiet --no-cache-dir --no-index --no-deps /opt/shardwright/dist/*.whl
USER 10001:10001
