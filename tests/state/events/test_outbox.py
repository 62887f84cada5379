from gateway.state.events.model import ApplicationSubmitted

APPLICATION = ApplicationSubmitted("app_1", "known:acme", "Acme", ("signals:read",))


async def test_an_event_is_stored_only_while_a_webhook_is_configured(store, create_worker, location):
    store.outbox.is_enabled = False
    await store.outbox.publish(ApplicationSubmitted("app_0", "known:acme", "Earlier"))
    store.outbox.is_enabled = True
    await store.outbox.publish(APPLICATION)
    events = await create_worker(location).store.outbox.list_events("applications")
    assert [event.data for event in events] == [APPLICATION]
