#include "router/memory/page_store.h"

#include <algorithm>

#include "absl/log/check.h"

namespace nybble::memory {

PageStore::PageStore(const Capacity& capacity)
    : history_pool_(capacity.seals_pages ? Pool::kSealed : Pool::kOpen),
      pools_{Lists{IdPool(capacity.open_pages)}, Lists{IdPool(capacity.sealed_pages)},
             Lists{IdPool(capacity.host_pages)}, Lists{IdPool(capacity.states)},
             Lists{IdPool(capacity.host_states)}},
      by_key_(capacity.groups.size() + 1) {}

Pool PageStore::DevicePoolOf(PagePlace place) const {
  if (place.group == snapshot_group()) return Pool::kState;
  return place.index == 0 ? Pool::kOpen : history_pool_;
}

PoolKind PageStore::KindOf(Pool device_pool) const {
  if (device_pool == Pool::kState) return PoolKind::kState;
  return device_pool == history_pool_ ? PoolKind::kHistory : PoolKind::kOpen;
}

Pool PageStore::OtherTierOf(Pool pool) const {
  if (pool == Pool::kState) return Pool::kHostState;
  if (pool == Pool::kHostState) return Pool::kState;
  return pool == Pool::kHost ? history_pool_ : Pool::kHost;
}

Page& PageStore::New(Pool pool, PagePlace place, PageUser& user) {
  const int id = TakeId(pool);
  std::list<Page>& used = Of(pool).used;
  const auto node =
      used.insert(used.end(), {.pool = pool, .id = id, .place = place, .users = {&user}});
  node->node = node;
  return *node;
}

void PageStore::Acquire(Page& page, PageUser& user) {
  std::list<Page>& used = Of(page.pool).used;
  used.splice(used.end(), ListOf(page), page.node);
  if (!page.users.empty()) CountJoined(page, user, 1);
  page.users.push_back(&user);
  if (page.pool == Pool::kHost) ++user.host_pages;
}

void PageStore::Release(Page& page, PageUser& user, Reuse reuse) {
  if (page.users.size() > 1) {
    // If the first user leaves, the second takes its place.
    CountJoined(page, page.users.front() == &user ? *page.users[1] : user, -1);
  }
  CHECK_EQ(std::erase(page.users, &user), size_t{1});
  if (page.pool == Pool::kHost) --user.host_pages;
  page.worth_keeping |= reuse == Reuse::kLikely;
  if (!page.users.empty()) return;
  Cache(page, Of(page.pool).used);
  if (!page.key) Drop(page);
}

// Keeping the older of two equal pages would leave a hole in the new sequence's prefix, once the
// older page is evicted.
void PageStore::Publish(Page& page, const PageKey& key) {
  if (Page* older = Find(page.place.group, key)) {
    if (!older->users.empty()) return;
    page.worth_keeping |= older->worth_keeping;
    Drop(*older);
  }
  by_key_[page.place.group].emplace(key, &page);
  page.key = key;
}

Page* PageStore::Find(int group, const PageKey& key) const {
  const auto found = by_key_[group].find(key);
  return found == by_key_[group].end() ? nullptr : found->second;
}

void PageStore::Move(Page& page) {
  const Pool target = OtherTierOf(page.pool);
  const bool to_host = target == Pool::kHost || target == Pool::kHostState;
  const int id = TakeId(target);
  moves_.push_back({.device_page = to_host ? page.id : id,
                    .host_page = to_host ? id : page.id,
                    .to_host = to_host,
                    .pool = KindOf(to_host ? page.pool : target)});
  Of(page.pool).ids.Free(page.id);
  std::list<Page>& old_list = ListOf(page);
  page.pool = target;
  page.id = id;
  ListOf(page).splice(ListOf(page).end(), old_list, page.node);
  if (page.place.group == snapshot_group()) return;
  for (PageUser* user : page.users) {
    user->host_pages += to_host ? 1 : -1;
    user->moved.push_back(page.place);
  }
}

void PageStore::Install(PagePlace place, const PageKey& key, int buffer) {
  PageUser disk;
  Page& page = New(DevicePoolOf(place), place, disk);
  moves_.push_back(
      {.device_page = page.id, .host_page = buffer, .pool = KindOf(page.pool), .from_disk = true});
  page.worth = place.index + 1;
  Publish(page, key);
  Release(page, disk);
}

void PageStore::Reconsider(Page& page, Reuse reuse) {
  std::list<Page>& old_list = ListOf(page);
  page.worth_keeping = reuse == Reuse::kLikely;
  Cache(page, old_list);
}

void PageStore::Cache(Page& page, std::list<Page>& old_list) {
  page.last_use = sequences_;
  ListOf(page).splice(ListOf(page).end(), old_list, page.node);
}

std::list<Page>& PageStore::ListOf(const Page& page) {
  Lists& lists = Of(page.pool);
  if (!page.users.empty()) return lists.used;
  return page.worth_keeping ? lists.worth_keeping : lists.expendable;
}

void PageStore::CountJoined(const Page& page, PageUser& user, int change) const {
  if (page.pool == history_pool_ || page.pool == Pool::kHost) {
    user.joined[page.place.group] += change;
  }
}

// The worth has halved when as many sequences have passed as the pool has states.
double PageStore::DiscountedWorth(const Page& snapshot) const {
  const double age = static_cast<double>(sequences_ - snapshot.last_use) / size(snapshot.pool);
  return snapshot.worth / (1 + age * age);
}

Page& PageStore::NextToEvict(Pool pool) {
  Lists& lists = Of(pool);
  if (!lists.expendable.empty()) return lists.expendable.front();
  if (pool != Pool::kState && pool != Pool::kHostState) return lists.worth_keeping.front();
  return *std::ranges::min_element(lists.worth_keeping, {},
                                   [this](const Page& page) { return DiscountedWorth(page); });
}

double PageStore::CostOfState() {
  if (Of(Pool::kState).ids.available() > 0) return 0;
  const Page& victim = NextToEvict(Pool::kState);
  return victim.worth_keeping ? DiscountedWorth(victim) : 0;
}

int PageStore::TakeId(Pool pool) {
  Lists& lists = Of(pool);
  if (lists.ids.available() == 0) {
    CHECK_GT(cached(pool), 0);
    Evict(NextToEvict(pool));
  }
  return lists.ids.Take();
}

// Every chunk of a long prompt passes expendable pages, and copying them would hold up its steps.
void PageStore::Evict(Page& page) {
  const bool can_move = page.pool == history_pool_ || page.pool == Pool::kState;
  const bool moves = page.worth_keeping && can_move && available(OtherTierOf(page.pool)) > 0;
  moves ? Move(page) : Drop(page);
}

void PageStore::Drop(Page& page) {
  if (page.key) by_key_[page.place.group].erase(*page.key);
  Of(page.pool).ids.Free(page.id);
  ListOf(page).erase(page.node);
}

}  // namespace nybble::memory
