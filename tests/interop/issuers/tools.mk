INTEROP_TOOLS += .tools/bin/hydra .tools/bin/postgres .tools/keycloak/stock/.built .tools/keycloak/guide/.built
KEYCLOAK_VERSION := 26.7.3

.tools/bin/hydra: tests/interop/issuers/hydra-build/go.mod
	CGO_ENABLED=0 go -C $(<D) build -o "$(CURDIR)/$@" github.com/ory/hydra/v2

.tools/bin/postgres:
	@mkdir -p $(@D)
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/postgresql" postgresql=17
	ln -sf ../postgresql/bin/postgres $@

# Needs Maven, and Java 17 or newer.
.tools/keycloak/keycloak-quarkus-dist.tar.gz:
	mvn --quiet --batch-mode dependency:copy -DoutputDirectory=$(@D) -Dmdep.stripVersion \
		-Dartifact=org.keycloak:keycloak-quarkus-dist:$(KEYCLOAK_VERSION):tar.gz

# One build has Keycloak's defaults, and the other has the options from docs/keycloak.md.
.tools/keycloak/guide/.built: KEYCLOAK_OPTIONS := --spi-client-registration--default--enabled=false \
	--spi-client-registration--saml2-entity-descriptor--enabled=false
.tools/keycloak/%/.built: .tools/keycloak/keycloak-quarkus-dist.tar.gz
	rm -rf $(@D) && mkdir $(@D)
	tar -xzf $< -C $(@D) --strip-components 1
	$(@D)/bin/kc.sh build --db dev-file $(KEYCLOAK_OPTIONS) >$(@D)/build.log
	@touch $@
