"""Before the final training, the winner loses the modules and attention blocks that scored under alpha."""

from gatenas.deploy.inference import collect_votes, score
from gatenas.gates.networks import cut_at_alpha
from gatenas.search.candidate import Entrant
from gatenas.search.planner import Rung
from gatenas.search.round import Round, StoredCut


def run(search: Round, rung: Rung, entrants: list[Entrant]) -> list[Entrant]:
    """Return the entrants as their finalist runs left them, the winner also without its idle blocks."""
    winner, *others = (Entrant(search.trained(one), one.tasks) for one in entrants)
    spec = winner.candidate.architecture
    # Blocks that the user asked for are what the search is about, so they stay.
    if spec.attention != "none" and "none" in search.space.values("attention") and search.has_weights(winner.tasks[0]):
        search.show(rung, "Scoring attention blocks", 0, spec.label)
        if found := search.decide("prune", lambda: _without_idle_blocks(search, winner)):
            winner = Entrant(search.recall_cut(found), winner.tasks)
    return [winner, *others]


def _without_idle_blocks(search: Round, winner: Entrant) -> StoredCut | None:
    """Return the cut at the recipe's alpha, unless nothing goes or it costs more than a standard error."""
    job = winner.tasks[0].job
    network = search.network(winner.tasks[0])
    cut = cut_at_alpha(network, search.images.train, job.recipe.alpha, search.device, channels=False)
    if not cut.changed:
        return None
    val = search.images.val.subset(job.val_images)
    after = score(collect_votes(cut.network, val).fused(), val.labels, job.recipe.metric)
    if after < search.outcomes[job.key].val_metric - search.standard_error(winner):
        return None
    return search.store_cut(winner.candidate, cut, winner.candidate.recipe)
