# Tests that depend on the version run on each of these.
VERSIONS ?= 18 14

.PHONY: demo test test-all test-debezium test-deploy lint bench drill chaos record postgres test-tools

demo: postgres
	cargo run --release --locked -- run --local --workload batch-job --duration 30s

# Most tests wait for a server, so more run at once than there are cores.
test: test-tools
	WALSOAK_TEST_VERSIONS="$(VERSIONS)" cargo test --locked -- --test-threads 4

test-all:
	$(MAKE) test VERSIONS="14 15 16 17 18"

# The tests of pipelines, with a real Debezium beside wal2json.
test-debezium: test-tools
	@scripts/install-debezium
	WALSOAK_TEST_DEBEZIUM=1 cargo test --locked --test live -- cdc:: guides::soaking_debezium --include-ignored --test-threads 2

# The files in deploy/, against systemd-analyze and a Kubernetes control plane on loopback.
test-deploy:
	@scripts/install-postgres 18
	@scripts/install-tool systemd-analyze systemd
	@scripts/install-tool promtool prometheus
	@scripts/install-tool openssl openssl
	@scripts/install-kubernetes
	cargo test --locked --test live deploy:: -- --include-ignored

lint:
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo fmt --check --manifest-path benches/peers/Cargo.toml
	cargo clippy --locked --all-targets -- --deny warnings
	cp Cargo.lock fuzz/
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- --deny warnings
	shellcheck --external-sources .ci/run scripts/* examples/sandbox examples/debezium/run src/hunt/script/*.sh postgresql-bugs/*
	! checkstyle -c /google_checks.xml examples/debezium/*.java 2>&1 | grep -v "^Starting audit\|^Audit done"

# PARTS picks some of it, and CONGESTION, which needs root, a TCP congestion control such as cubic.
# The peers are linted here, because only this target builds them.
bench:
	@scripts/install-postgres 18
	@scripts/install-tool openssl openssl
	@scripts/install-tool faketime faketime
	@scripts/install-tool jq jq
	@scripts/install-wal2json
	@scripts/install-debezium
	cd benches/peers && cargo build --locked --release && cargo clippy --locked --release -- --deny warnings
	cargo bench --locked --bench speed --no-run
	$(if $(CONGESTION),scripts/with-congestion-control $(CONGESTION)) cargo bench --locked --bench speed -- $(PARTS)

drill:
	@scripts/install-postgres 17 18
	WALSOAK_TEST_VERSIONS="17 18" WALSOAK_DRILL_ROUNDS=20 cargo test --locked --test live failover::a_drill -- --nocapture

chaos: postgres
	WALSOAK_CHAOS_FAULTS=1000 cargo test --locked --test live chaos -- --nocapture

record:
	scripts/install-postgres 14 15 16 17 18
	WALSOAK_RECORD=1 cargo test --locked --test proto cases::
	scripts/install-wal2json
	scripts/install-debezium
	cargo build --locked
	scripts/record-pipelines target/debug/walsoak

postgres:
	@scripts/install-postgres

# 17.4 and 17.5 lie on either side of the fix that the publication-race workload looks for.
test-tools:
	@scripts/install-postgres 18 14 $(VERSIONS) 17.4 17.5
	@scripts/install-tool promtool prometheus
	@scripts/install-compose
	@scripts/install-tool curl curl
	@scripts/install-wal2json
	@scripts/install-tool openssl openssl
	@scripts/install-tool faketime faketime
