import json

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from psycopg.conninfo import conninfo_to_dict

from shardwright import workloads
from shardwright.spec import parse_cluster, parse_move
from shardwright.spec.postgres import RESERVED_PARAMETERS
from shardwright.workloads import CredentialsError, missing_secrets, secret_value
from shardwright.workloads.patroni import REQUIRED_PARAMETERS, postgres_parameters


def cluster(name="shop", shards=2, **postgres):
    metadata = {"name": name, "namespace": "prod", "uid": "u1", "labels": {"argocd": "tracked"}}
    spec = {"logicalShards": 256, "key": {"column": "id"}, "placement": {"shards": shards}}
    return parse_cluster({"metadata": metadata, "spec": spec | {"postgres": postgres}})


def manifests(resource, shard="main-0"):
    return workloads.cluster_manifests(resource) + workloads.shard_manifests(resource, shard, "default", 2)


def one(objects, kind):
    (found,) = (item for item in objects if item["kind"] == kind)
    return found


def template(resource):
    return one(manifests(resource), "StatefulSet")["spec"]["template"]


def by_name(objects):
    return {item["metadata"]["name"]: item for item in objects}


def job(resource, move_id=7):
    move = workloads.shard_move(resource, move_id, "main-0", "main-2", [5, 3])
    move["metadata"]["uid"] = "u2"
    return workloads.mover_job(resource, parse_move(move), move_id, "operator")


def test_volumes_and_credentials_outlive_the_resource_and_nothing_else_does():
    objects = manifests(cluster())
    assert {item["metadata"]["ownerReferences"][0]["uid"] for item in objects} == {"u1"}
    stateful_set = one(objects, "StatefulSet")["spec"]
    assert "persistentVolumeClaimRetentionPolicy" not in stateful_set
    kept = stateful_set["volumeClaimTemplates"] + missing_secrets(cluster(), ["main-0"], {})
    assert not any("ownerReferences" in item["metadata"] for item in kept)


def test_the_resources_labels_are_not_copied():
    assert "argocd" not in json.dumps([manifests(cluster()), job(cluster())])


def test_resharding_changes_no_object_of_an_existing_shard():
    assert manifests(cluster(shards=2)) == manifests(cluster(shards=5))


def test_only_image_and_resources_need_new_pods():
    assert template(cluster(instances=3, parameters={"work_mem": "8MB"})) == template(cluster())
    (container,) = template(cluster(image="mine", resources={"limits": {"cpu": 2}}))["spec"]["containers"]
    assert (container["image"], container["resources"]) == ("mine", {"limits": {"cpu": 2}})


def test_the_longest_names_are_valid():
    longest = cluster("a" * 40)
    objects = [*manifests(longest, "main-255"), job(longest, 10**16)]
    objects += missing_secrets(longest, ["main-255"], {})
    assert max(len(item["metadata"]["name"]) for item in objects) <= 63
    assert len(one(objects, "StatefulSet")["metadata"]["name"]) <= 52


def test_patroni_may_change_only_its_own_shards_objects():
    for rule in one(manifests(cluster()), "Role")["rules"]:
        if set(rule["verbs"]) - {"list", "watch", "create"}:
            assert {name.rpartition("-")[0] for name in rule["resourceNames"]} == {"shop-main-0"}


def test_users_cannot_set_what_the_operator_requires():
    assert set(REQUIRED_PARAMETERS) <= set(RESERVED_PARAMETERS)


def test_wal_limits_follow_the_volume_unless_set():
    parameters = postgres_parameters(cluster(storage={"size": "2Gi"}, parameters={"MAX_WAL_SIZE": "1GB"}))
    assert (parameters["max_slot_wal_keep_size"], parameters["max_wal_size"]) == ("512MB", "1GB")


def test_a_mover_has_no_token_no_password_in_its_arguments_and_no_service():
    mover = job(cluster())
    pod = mover["spec"]["template"]
    assert mover["metadata"]["ownerReferences"][0]["uid"] == "u2"
    assert pod["spec"]["automountServiceAccountToken"] is False
    command, move_id, _, source, _, target = pod["spec"]["containers"][0]["args"]
    assert (command, move_id, conninfo_to_dict(target)["host"]) == ("move", "7", "shop-main-2.prod.svc")
    assert conninfo_to_dict(source)["sslmode"] == "verify-full"
    assert "password" not in conninfo_to_dict(source)
    selectors = [item["spec"]["selector"] for item in manifests(cluster()) if item["kind"] == "Service"]
    assert not any(selector.items() <= pod["metadata"]["labels"].items() for selector in selectors)


def test_secrets_are_made_once_with_distinct_passwords():
    made = by_name(missing_secrets(cluster(), ["main-0"], {}))
    assert list(made) == workloads.secret_names(cluster(), ["main-0"])
    assert missing_secrets(cluster(), ["main-0"], made) == []
    assert len({secret_value(made[f"shop-{role}"], "password") for role in ("admin", "owner", "app")}) == 3
    assert conninfo_to_dict(secret_value(made["shop-app"], "shards-uri")) == {
        "host": "shop-shards.prod.svc",
        "port": "5432",
        "dbname": "app",
        "user": "app",
        "password": secret_value(made["shop-app"], "password"),
        "sslmode": "require",
        "channel_binding": "require",
    }


def test_a_later_shards_certificate_is_trusted_for_its_own_services_only():
    made = by_name(missing_secrets(cluster(), ["main-0"], {}))
    (later,) = missing_secrets(cluster(), ["main-0", "main-1"], made)
    authority = x509.load_pem_x509_certificate(secret_value(made["shop-app"], "ca.crt").encode())
    certificate = x509.load_pem_x509_certificate(secret_value(later, "tls.crt").encode())

    def verify(host):
        verifier = PolicyBuilder().store(Store([authority])).build_server_verifier(x509.DNSName(host))
        return verifier.verify(certificate, [])

    for host in ("shop-main-1.prod.svc", "shop-shards.prod.svc"):
        assert verify(host) == [certificate, authority]
    for host in ("shop-main-0.prod.svc", "billing.prod.svc", "shop-main-1.test.svc"):
        with pytest.raises(VerificationError):
            verify(host)


def test_a_lost_authority_is_reported_and_not_replaced():
    made = by_name(missing_secrets(cluster(), ["main-0"], {}))
    del made["shop-ca"]
    with pytest.raises(CredentialsError, match="restore shop-ca"):
        missing_secrets(cluster(), ["main-0", "main-1"], made)
