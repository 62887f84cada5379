INTEROP_TOOLS += .tools/frameworks/.installed

# LangChain's adapter needs the 1.x Python client, so the frameworks have their own environment.
.tools/frameworks/.installed: tests/interop/clients/requirements-frameworks.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
