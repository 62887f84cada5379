# yaml-language-server: $schema=schemas/tools.json
# Research reports and usage. Off by default; to offer them, list both catalogs in gateway.yaml:
#   tools: [tools.yaml, tools-intelligence.yaml]
# The two run_ tools spend the workspace's credits. A `scopes` ceiling in policy.yaml keeps a connector from them.
# SignalRaven publishes no schema for these operations, so a live report may hold more fields than `returns` names.
tools:
  - name: list_intelligence
    title: List research reports
    description: >-
      List the workspace's research reports on companies (accounts) and people. It spends no credits. A report's
      id is what get_account_intelligence or get_person_intelligence takes, according to its type. `total` counts
      all matches.
    scope: read:intelligence
    path: /api/v1/intelligence
    arguments:
      type:
        description: Only reports on companies (account) or on people (person).
        schema: {type: string, enum: [account, person]}
        reveals: type
      q:
        description: Search by the name of the company or person.
        schema: {type: string}
        reveals: [name, slug]
      limit:
        description: How many rows to return.
        schema: {type: integer, minimum: 1, maximum: 100}
      offset:
        description: How many rows to skip.
        schema: {type: integer, minimum: 0, maximum: 9007199254740991}
    paging: {limit: limit, offset: offset}
    query: {pushdown: type}
    returns: &report
      id: the report's id
      type: account or person
      slug: the short name of the company page or profile
      name: the company or person
      status: completed once the report is ready
      createdAt: when the research was requested
    sample:
      file: intelligence.json
      dates: &dates {fields: createdAt, reference: 2027-01-01}
      filters:
        type: {field: type}
        q: {field: name, match: contains}

  - name: get_account_intelligence
    title: Get a company report
    description: >-
      Get an existing research report on a company by its id. It spends no credits. Its status shows
      whether research begun with run_account_intelligence has completed.
    scope: read:intelligence
    path: /api/v1/intelligence/accounts/{id}
    arguments:
      id:
        description: The id of a report of type account, from list_intelligence or run_account_intelligence.
    returns: *report
    sample:
      file: intelligence-accounts.json
      dates: *dates
      filters:
        id: {field: id}
      one: true

  - name: get_person_intelligence
    title: Get a person report
    description: >-
      Get an existing research report on a person by its id. It spends no credits. Its status shows
      whether research begun with run_person_intelligence has completed.
    scope: read:intelligence
    path: /api/v1/intelligence/people/{id}
    arguments:
      id:
        description: The id of a report of type person, from list_intelligence or run_person_intelligence.
    returns: *report
    sample:
      file: intelligence-people.json
      dates: *dates
      filters:
        id: {field: id}
      one: true

  - name: run_account_intelligence
    title: Research a company (spends credits)
    description: >-
      Research a company from its LinkedIn page. This spends credits of the workspace unless a recent report
      exists. The report may not be completed at once; get_account_intelligence returns it by its id.
      list_intelligence shows existing reports at no cost, including one from a call whose outcome is unknown.
    scope: write:intelligence
    method: POST
    path: /api/v1/intelligence/accounts
    arguments:
      companyUrl:
        description: The full URL of the company's LinkedIn page.
        schema: {type: string, minLength: 1}
        required: true
    # Spent credits do not come back, and `destructive` is the hint that makes a connector ask first.
    hints: &spends {destructive: true, idempotent: false, open_world: true}
    returns: &run
      id: the report's id
      type: account or person
      slug: the short name of the company page or profile
      name: the company or person
      status: completed once the report is ready
      createdAt: when the research was requested
      cached: true if an existing report was returned
    sample:
      file: intelligence-run-account.json

  - name: run_person_intelligence
    title: Research a person (spends credits)
    description: >-
      Research a person from their LinkedIn profile, such as a signal's person.linkedinUrl. This spends credits
      of the workspace. The report may not be completed at once; get_person_intelligence returns it by its id.
      list_intelligence shows existing reports at no cost, including one from a call whose outcome is unknown.
    scope: write:intelligence
    method: POST
    path: /api/v1/intelligence/people
    arguments:
      personUrl:
        description: The full URL of the person's LinkedIn profile.
        schema: {type: string, minLength: 1}
        required: true
      sourceCompanyReportId:
        description: The id of the company report that led to this person, if there is one.
    hints: *spends
    returns: *run
    sample:
      file: intelligence-run-person.json

  - name: get_usage
    title: Get usage and status
    description: >-
      Get the workspace's activity this month and last, and whether monitoring is working. It gives a quick
      summary, and can explain why no new signals arrive.
    scope: read:usage
    path: /api/v1/usage
    returns:
      activity.signalsThisMonth: signals found this month
      activity.signalsLastMonth: signals found last month
      activity.activeSources: sources that are monitored now
      activity.postsMonitored: posts that are monitored
      systemStatus.lastActivityAt: when the workspace last had activity
      systemStatus.operational: whether monitoring is working
    sample:
      file: usage.json
      dates: {fields: systemStatus.lastActivityAt, reference: 2027-01-01}
      one: true
