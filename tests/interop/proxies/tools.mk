INTEROP_TOOLS += .tools/bin/caddy .tools/bin/traefik .tools/bin/docker-compose

.tools/bin/caddy .tools/bin/traefik .tools/bin/docker-compose:
	@mkdir -p $(@D)
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/$(@F)" $(@F)
	ln -sf ../$(@F)/bin/$(@F) $@
