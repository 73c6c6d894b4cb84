"""Ranking-based clustering: RankClus, NetClus and PathSelClus."""
