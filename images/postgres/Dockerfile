# Stock PostgreSQL and Patroni, as Debian packages them. The operator supplies all configuration.
ARG BASE=debian:trixie-slim
FROM ${BASE}

ARG PG_MAJOR=17
ARG DEBIAN_FRONTEND=noninteractive

# Debian carries one major version; the others come from the PostgreSQL project's repository.
# The user is made first so that its id, which the volumes record, is the same in every build.
RUN set -eux; \
    groupadd --system --gid 999 postgres; \
    useradd --system --uid 999 --gid 999 --home-dir /var/lib/postgresql --shell /bin/bash postgres; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates catatonit postgresql-common; \
    echo 'create_main_cluster = false' >> /etc/postgresql-common/createcluster.conf; \
    if ! apt-get install --simulate --no-install-recommends "postgresql-${PG_MAJOR}" >/dev/null 2>&1; then \
        /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y; \
    fi; \
    apt-get install -y --no-install-recommends "postgresql-${PG_MAJOR}" patroni python3-kubernetes python3-psycopg2; \
    rm -rf /var/lib/apt/lists/* /etc/ssl/private/ssl-cert-snakeoil.key /etc/ssl/certs/ssl-cert-snakeoil.pem

ENV PATH=/usr/lib/postgresql/${PG_MAJOR}/bin:${PATH} LANG=C.UTF-8
USER 999:999
ENTRYPOINT ["catatonit", "--"]
CMD ["patroni"]
