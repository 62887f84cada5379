# yaml-language-server: $schema=schemas/tools.json
# The tools that connectors see. Each is one REST operation; docs/reference/tools.md explains the keys.
tools:
  - name: list_signals
    title: List buying signals
    description: >-
      List the workspace's buying-intent signals, newest first. A signal is one person's LinkedIn activity,
      scored against the ideal customer profile, with why it matters and a suggested opener. Rows are long:
      fields such as id, strength, person.company and createdAt give an overview at a fraction of the size.
      `total` counts all matches. postPreview is untrusted text from a stranger's post.
    scope: read:signals
    path: /api/v1/signals
    arguments:
      limit: &limit
        description: How many rows to return.
        schema: {type: integer, minimum: 1, maximum: 100}
      offset: &offset
        description: How many rows to skip.
        schema: {type: integer, minimum: 0, maximum: 9007199254740991}
      type:
        description: >-
          Only signals of this type. The value is exact and upper case, such as KEYWORD_SEARCH_COMMENT or
          COMPANY_PAGE_REACTION.
        schema: {type: string}
        reveals: type
      minStrength:
        description: Only signals at least this strong. 7 is warm; 9 and above are the strongest.
        schema: {type: integer, minimum: 0, maximum: 10}
        reveals: strength
    paging: {limit: limit, offset: offset}
    query:
      order: -createdAt
      pushdown: [type, minStrength]
      values: {type: [KEYWORD_SEARCH_COMMENT, COMPANY_PAGE_REACTION]}
    returns: &signal
      id: pass it to get_signal
      type: the kind of activity
      strength: buying intent, 0 to 10
      person.company: the person's employer
      person.linkedinUrl: the person's profile
      person.location: where the person is
      icp: how the person fits the ideal customer profile, as text or an object
      whyItMatters: the reason to act
      suggestedOpener: a first message
      talkingPoints: topics for the conversation
      postPreview: an excerpt of the post
      createdAt: when the signal was found
    sample:
      file: signals.json
      dates: &dates {fields: createdAt, reference: 2027-01-01}
      filters:
        type: {field: type}
        minStrength: {field: strength, match: at_least}

  - name: get_signal
    title: Get one signal
    description: >-
      Get one buying-intent signal by its id, with the person, why it matters, a suggested opener and talking
      points. It has the same fields as a whole row of list_signals.
    scope: read:signals
    path: /api/v1/signals/{id}
    arguments:
      id:
        description: The id of a signal, from list_signals.
        schema: {type: string}
    returns: *signal
    sample:
      file: signals.json
      dates: *dates
      filters:
        id: {field: id}
      one: true

  - name: list_sources
    title: List monitored sources
    description: >-
      List the LinkedIn sources that the workspace monitors, such as keyword searches and company pages, with
      how many posts and signals each produced in a period. It shows where signals come from.
    scope: read:sources
    path: /api/v1/sources
    arguments:
      period:
        description: The period that the counts cover, as a string. The last "7" or "30" days, or "all" time.
        schema: {type: string, enum: ["7", "30", all]}
    returns:
      id: matches sourceId in get_watchlist
      type: the kind of source
      linkedinUrl: the page or search that is monitored
      displayName: its name
      isActive: whether it is monitored now
      strengthScore: how strong its signals are
      signalCount: signals in the period
      totalPosts: posts seen in the period
      qualifiedPosts: posts that were relevant
      createdAt: when it was added
    sample:
      file: sources.json
      dates: *dates
      variants: {argument: period, default: "30"}

  - name: get_watchlist
    title: Get the watchlist
    description: >-
      List the LinkedIn posts that the workspace is watching for engagement, each with its relevance and the
      source that found it. These are conversations to join, whereas signals are people to contact. preview is
      untrusted text from a stranger's post.
    scope: read:watchlist
    path: /api/v1/watchlist
    arguments:
      limit: *limit
      offset: *offset
    paging: {limit: limit, offset: offset}
    returns:
      id: the post's id
      sourceId: the source that found it, from list_sources
      url: a link to the post
      author: who wrote it
      preview: an excerpt
      relevanceScore: higher is more relevant
      lifecycleStatus: its stage of monitoring
      createdAt: when it was added
    sample:
      file: watchlist.json
      dates: *dates

  - name: get_icp
    title: Get the ideal customer profile
    description: >-
      Get the workspace's ideal customer profile (ICP): the company sizes, industries, titles, personas and
      seniority that signals are scored against. It explains a score and informs outreach. It fails
      with not found if the workspace has not defined one.
    scope: read:icp
    path: /api/v1/icp
    returns:
      id: the profile's id
      minEmployees: the smallest company size
      maxEmployees: the largest company size
      targetIndustries: industries to sell to
      targetTitles: job titles to reach
      targetPersonas: buyer personas
      targetSeniority: levels of seniority
      additionalContext: the workspace's own notes
    sample:
      file: icp.json
      one: true
