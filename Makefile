.PHONY: dist build demo lint test test-qemu test-long bench

# Tests wait on conditions, so these limits only end a run that hangs. -count=1 because
# the test cache cannot see what the installed command reads.
BOOT_TESTS = go test -count=1 -p 1 -v -artifacts -outputdir bin -timeout 3h

# With the flags that programs for the node get, the linters, the tests and the builds in them compile each package once.
lint test test-qemu test-long: export CGO_ENABLED = 0
lint test test-qemu test-long: export GOFLAGS += -trimpath -gcflags=all=-dwarf=false
# The linters go first and so do most of the compiling, a fifth of which would be garbage collection.
lint: export GOGC ?= 400
lint: export GOMEMLIMIT ?= 4GiB

build:
	go build -o bin/imgbuild ./cmd/imgbuild

# One static program with the manual and the examples.
dist:
	rm -rf dist && mkdir -p dist/imgbuild
	CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -trimpath -ldflags=-s -o dist/imgbuild ./cmd/imgbuild
	cp -r README.md docs dist/imgbuild
	cp --parents examples/*/*.yaml scripts/install-host-packages dist/imgbuild
	tar -C dist --sort=name --owner=0 --group=0 --numeric-owner --mtime=2026-01-01Z --mode=u=rwX,go=rX -czf dist/imgbuild-linux-amd64.tar.gz imgbuild

demo:
	scripts/install-host-packages
	GOTOOLCHAIN=auto $(MAKE) build
	GOTOOLCHAIN=auto bin/imgbuild build -f examples/quickstart/imgbuild.yaml -o out
	bin/imgbuild test out/quickstart.raw

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	go vet -tags qemu,long,lint ./...
	golangci-lint run
	go test -count=1 -timeout 1h -tags lint -run TestProgramsPassTheLinter ./artifacts/internal/gobuild

test:
	go test -count=1 -timeout 1h ./...

test-qemu:
	mkdir -p bin
	$(BOOT_TESTS) -tags qemu ./tests/native ./tests/qemu

test-long:
	mkdir -p bin
	$(BOOT_TESTS) -tags long ./tests/native ./tests/qemu

BENCH = .
ROUNDS = 3
bench:
	go test -run '^$$' -bench '$(BENCH)' -benchtime $(ROUNDS)x -timeout 0 -p 1 ./...
