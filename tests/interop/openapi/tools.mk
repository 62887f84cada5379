INTEROP_TOOLS += .tools/bin/gitea

.tools/bin/gitea:
	@mkdir -p $(@D)
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/gitea" gitea=1.25
	ln -sf ../gitea/bin/gitea $@
