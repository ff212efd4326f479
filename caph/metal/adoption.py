"""Find the claim that a machine has already: from its record, or from a host that is installed for it."""

from caph.api.host import HetznerBareMetalHost
from caph.api.metal import HetznerBareMetalMachine, server_number
from caph.errors import Waiting
from caph.kube.cache import by_namespace
from caph.metal import pool, vswitch
from caph.metal.claim import Claim, Workshop
from caph.metal.record import Record, State


async def existing_claim(shop: Workshop, machine: HetznerBareMetalMachine) -> Claim | None:
    record = Record.of(machine)
    if not (record and machine.host_name):
        return await _adopt(shop, machine)
    if machine.spec.provider_id and not record.installed and record.state != State.RELEASED:
        return await _adopt(shop, machine)  # The record is older than the installation.
    claim = Claim(shop, machine, machine.host_name, record)
    await claim.save()  # Brings back a provider ID that was reset.
    return claim


async def _adopt(shop: Workshop, machine: HetznerBareMetalMachine) -> Claim | None:
    """Take over a host that is installed already: by Go CAPH, or by us before the record was lost."""
    owner = shop.manager.machine_of(machine)
    provider_id = machine.spec.provider_id or (owner.spec.provider_id if owner else None)
    host = _installed_host(shop, machine, server_number(provider_id))
    if host is None and provider_id and not machine.deleting:
        message = (
            f"No HetznerBareMetalHost in this namespace has the server of {provider_id}. Apply it again."
        )
        raise Waiting("HostNotFound", message, passing=True)
    if host is None:
        return None
    stored = host.spec.status or {}
    record = shop.new_record(machine, host, State.BOOTING)
    claim = Claim(shop, machine, host.name, record)
    record.installed, record.vswitch = True, vswitch.recover(claim)
    if provider_id or not claim.has_ssh:
        record.state = State.PROVISIONED
    if stored.get("ipv4") and pool.is_reserved_for(host, machine):
        record.ipv4, record.ipv6 = stored["ipv4"], stored.get("ipv6", "")
    elif server := await (await claim.robot()).server(record.server):
        record.ipv4, record.ipv6 = server.server_ip or "", server.ipv6 or ""
    await claim.save()
    shop.manager.events.normal(machine, "Adopted", f"{claim} is installed already, and is left running.")
    return claim


def _installed_host(
    shop: Workshop, machine: HetznerBareMetalMachine, number: int | None
) -> HetznerBareMetalHost | None:
    cache = shop.manager.cache(HetznerBareMetalHost)
    named = cache.get((machine.namespace, machine.host_name or ""))
    if number is None:
        # Go CAPH sets the provider ID only after cloud-init.
        state = (named.spec.status or {}).get("provisioningState") if named else None
        is_ours = named and pool.is_reserved_for(named, machine)
        return named if is_ours and state in (State.ENSURE_PROVISIONED, State.PROVISIONED) else None
    hosts = [*([named] if named else []), *cache.select(by_namespace, machine.namespace)]
    return next((host for host in hosts if host.spec.server_id == number), None)
