# Model-written material for the mention detector. Each key has an aspect's names, and its value has words that mention it.
price|cost|value for money|pricing: expensive|cheap|overpriced|affordable|pricey|prices|priced|bargain|dollars|bucks|inexpensive|costs|rip off|discount|deal|money|costly|budget|worth the money|wallet|$20|fee
service|staff|customer service|employees: waiter|waitress|server|manager|rude|attentive|friendly|hostess|bartender|receptionist|cashier|helpful|polite|ignored us|courteous|waitstaff|owner|unprofessional|greeted|accommodating|clerk|seated|attitude|served us|took our order
food|meals|cuisine|cooking: pizza|sushi|steak|chicken|burger|pasta|salad|delicious|tasty|bland|soup|dish|dishes|fries|rice|fish|sandwich|tacos|sauce|appetizer|overcooked|flavorful|noodles|bread|shrimp|pork|curry|yummy|entree|cheese|portions|dessert|bagels|lobster|meat|rolls|ate
ambience|atmosphere|ambiance|vibe: decor|cozy|romantic|music|lighting|crowded|noisy|interior|cramped|elegant|decorated|patio|dining room|trendy|laid back|setting|intimate|relaxing|loud|stylish|charming|candles|lively
drinks|beverages: wine|beer|cocktails|coffee|tea|margarita|latte|juice|soda|martini|lemonade|espresso|sake
dessert|sweets: cake|ice cream|pie|cheesecake|cookies|tiramisu|brownie|donuts|pudding
breakfast: eggs|pancakes|waffles|omelette|toast|cereal|bacon|croissant|brunch
menu|selection|variety|choice: options|choices|assortment|range of|limited selection|to choose from|specials
portion size|portions|quantity: serving|servings|huge plate|tiny plates|still hungry|leftovers|enough to share
taste|flavor: salty|sweet|spicy|bitter|bland|delicious|sour|tasteless|seasoned|tasted
waiting time|wait|delays|speed of service: waited|waiting|took forever|long line|queue|an hour|45 minutes|delayed|right away|promptly|slow service
cleanliness|hygiene|housekeeping: dirty|clean|filthy|spotless|stains|dust|mold|cockroach|sticky|unsanitary|tidy|trash|maid
location|neighborhood|area: downtown|walking distance|close to|nearby|convenient to|far from|centrally located|near the station|out of the way|hard to find
parking: valet|garage|parking lot|park the car|parked|meter|spaces
room|accommodation|hotel room: suite|bed|bathroom|balcony|minibar|sheets|closet|carpet|shower
bed|sleep quality: mattress|pillows|sheets|blanket|slept|duvet
bathroom|restroom: shower|toilet|sink|towels|bathtub|faucet|hot water
facilities|amenities: pool|gym|spa|sauna|elevator|lounge|hot tub|playground|laundry
check-in|reception|front desk: checked in|receptionist|lobby|key card|concierge|check out
booking|reservation|scheduling: booked|reserved|appointment|rebook|reschedule|confirmation number|overbooked
noise|noise level: loud|quiet|noisy|thin walls|silent|rattles|humming|deafening
view|scenery: skyline|overlooks|sunset|panorama|oceanfront|mountains
temperature|heating|air conditioning: freezing|thermostat|too hot|chilly|stuffy|heater|overheats|radiator
internet|wifi|connectivity|network: signal|connection|bluetooth|disconnects|router|pairing|offline|bandwidth|reception bars
safety|security: unsafe|dangerous|stolen|theft|hacked|fraud|guard|hazard|secure|scam
opening hours: closed early|open late|opens at|closing time|open on sundays|24 hours
delivery|shipping: arrived|courier|shipped|parcel|tracking number|delivered|package|in the mail|dispatch|postage|next day
packaging: box|wrapped|bubble wrap|carton|unboxing|sealed|wrapper|container
returns|refunds|return policy: refund|sent it back|returned|money back|exchange|reimbursed|store credit|returning
billing|payment|charges: invoice|charged|bill|credit card|overcharged|receipt|debit|transaction|paid twice|statement
subscription|contract|membership: renewal|monthly plan|free trial|unsubscribe|cancel my plan|premium tier|signed up
support|customer support|technical support|help desk: on hold|agent|hotline|call center|representative|no response|emailed them|live chat|hung up|ticket|rep
communication|responsiveness: never called back|kept us informed|no updates|replied|notified|returned my call|explained|no answer
warranty|guarantee: covered for|replacement unit|repair claim|extended coverage|under warranty
quality|build quality|workmanship: flimsy|sturdy|well made|cheaply made|plastic|solid|stitching|poorly made|craftsmanship|defective|seams
durability|reliability|longevity: broke|fell apart|lasted|stopped working|wore out|held up|cracked|died after|still going|ripped
design|appearance|looks|style: sleek|ugly|beautiful|stylish|cute|elegant|pretty|gorgeous|flattering|pattern|modern look
size|fit|sizing: too small|too big|tight|baggy|runs large|petite|snug|loose|true to size|xs|oversized|fits|too long|too short
color|colour: blue|red|green|pink|shade|faded|navy|yellow|purple|hue|beige
material|fabric: cotton|polyester|wool|silk|leather|scratchy|see through|linen|soft|sheer|itchy|denim|knit
comfort: comfortable|uncomfortable|comfy|cushioned|hurts my|ergonomic|blisters|padded|pinches
weight|portability: heavy|lightweight|bulky|compact|easy to carry|weighs|pounds|fits in my pocket
smell|scent|fragrance: odor|stinks|smelled|perfume|aroma|reeks|musty
battery|battery life|power: charge|charger|drains|recharge|charging|lasts all day|unplugged|dies after two hours|mah
screen|display: resolution|brightness|pixels|monitor|touchscreen|glare|lcd|backlight|retina|viewing angles
sound|audio|sound quality: bass|speakers|treble|volume|tinny|muffled|microphone|headphones|crackling
camera|picture quality|image quality: photos|lens|zoom|blurry|autofocus|pictures|megapixels|selfie|grainy|flash
performance|speed: fast|slow|laggy|processor|sluggish|cpu|boots|snappy|ram|loading time|frame rate|responsive
keyboard|controls|input devices: keys|typing|trackpad|buttons|mouse|touchpad|joystick|remote|knob
storage|memory|capacity: gigabytes|hard drive|ssd|disk space|sd card|256gb|out of space
ports|connectors: usb|hdmi|headphone jack|socket|cable|adapter|ethernet
software|operating system|app: windows|android|firmware|programs|update|drivers|ios|application|bloatware
bugs|stability|crashes|errors: crashed|freezes|glitch|buggy|error message|blue screen|hangs|keeps restarting
usability|ease of use|user interface|navigation: intuitive|confusing|easy to use|user friendly|menus|layout|clunky|learning curve|complicated|dashboard
features|functionality: dark mode|settings|functions|export option|customizable|modes|integration|tools
setup|installation|assembly: install|assemble|set up|put together|screws|configure|plug and play|mounting
instructions|documentation|manual: guide|tutorial|directions|diagrams|handbook|readme|faq
login|account|account access: password|sign in|locked out|username|verification code|logged out|register|profile
privacy|data protection: personal data|tracking me|permissions|sells my information|cookies consent|data breach
advertising|ads: adverts|pop ups|commercials|banner|sponsored|spam
notifications|alerts: reminders|push messages|pings|badge|buzzes
website|online store: web page|checkout page|browser|site|link|shopping cart|search bar|homepage
availability|stock: sold out|out of stock|backordered|in stock|ran out|restock|discontinued
accuracy|order accuracy: wrong item|incorrect|missing items|precise|mixed up|inaccurate|got it wrong
acting|cast|performances: actor|actress|role|plays the|starring|portrayal|miscast|lead
plot|story|storyline: twist|ending|predictable|narrative|subplot|premise|climax|plot holes
writing|script|dialogue: prose|screenplay|lines|well written|author|sentences|wording
characters: protagonist|villain|heroine|hero|sidekick|likeable|narrator
visuals|graphics|special effects|cinematography: cgi|animation|camerawork|textures|shots|art style|rendering
music|soundtrack: songs|score|band|singer|melody|album|dj|playlist|lyrics
humor|comedy: funny|jokes|hilarious|laughed|gags|witty
pacing|length|duration: drags|too long|rushed|runtime|slow start|three hours|overlong
directing|direction: director|filmmaker|directed|editing
gameplay: levels|combat|missions|quests|boss fights|puzzles|multiplayer|mechanics
teaching|instructor|teachers: professor|lectures|tutor|explains|taught|coach|trainer|lessons
course content|curriculum|coursework: syllabus|assignments|exams|homework|modules|quizzes|textbook
doctor|medical care|treatment: physician|nurse|diagnosis|surgeon|dentist|prescribed|bedside manner|therapy|surgery
side effects: nausea|headache|dizzy|rash|drowsy|insomnia|vomiting|breakouts
effectiveness|results: works well|did nothing|no difference|cured|cleared up|does the job|helped with
insurance|coverage: claim|deductible|premium|policy|copay|insurer
salary|pay|compensation: wages|bonus|underpaid|raise|paycheck|hourly rate|commission
benefits|perks: pension|health plan|paid leave|vacation days|stock options|free lunch
management|leadership: boss|supervisor|ceo|executives|micromanaging|managers
work-life balance|workload|working hours: overtime|burnout|long shifts|flexible schedule|work from home|weekends off|deadlines
colleagues|company culture|team: coworkers|toxic workplace|teammates|office politics|collaborative
career growth|training: promotion|mentoring|advancement|onboarding|dead end|learn new skills
seats|seating|legroom: recline|armrest|aisle seat|chairs|booth|stools|cramped seat
luggage|baggage: suitcase|bags|carry on|checked bag|carousel|overhead bin
punctuality|timeliness|lateness: on time|late|delayed|behind schedule|early|showed up late|missed my connection
cancellation: cancelled|canceled|called off|no longer running|scrapped
crew|driver: pilot|flight attendant|captain|chauffeur|conductor|steward
entertainment|activities: movies on board|shows|games|excursions|karaoke|rides|live band
fuel economy|energy use|efficiency: mpg|gas mileage|miles per gallon|electricity bill|consumption|thirsty engine
engine|handling|driving: acceleration|steering|brakes|horsepower|transmission|suspension|cornering
repairs|maintenance: fixed|mechanic|oil change|plumber|technician|repaired|serviced|leak
loyalty program|rewards|promotions: points|miles|coupon|cashback|voucher|gold status|promo code
interest rates|loans: mortgage|apr|credit limit|borrow|overdraft|repayment
children|family friendliness: kids|toddler|high chair|stroller|my son|daughter|baby
pets: dog|cat|puppy|leash|kennel|vet
accessibility: wheelchair|ramp|disabled|stairs only|screen reader|handicap
sustainability|environment: recyclable|eco friendly|plastic waste|organic|carbon|compostable
haircut|hair: stylist|highlights|trim|barber|bangs|blowout
weather: rain|sunny|snow|storm|windy|humid
